# A manifest: how to start your trainer, and what must not change its result.
cwd: ..
command: # one process for each rank, with the variables that torchrun sets
  - "{python}"
  - "train.py"
  - [--steps, "{steps}"] # any key of the case can be passed on; spell the flags as your script does
  # - [--tensor-parallel-size, "{tp}"]
  # - {when: fp8 != off, args: [--fp8]}

# Records weights, gradients and FP8 bytes from inside the script, which stays as it is.
probe: true

# Imports torch once for all runs, which saves seconds on each.
# worker: ["{python}", -m, fp8check.worker]

# A case must agree with the same case with these keys reset.
baseline:
  - set: {dp: 1}

# What the case asks for must really have run.
features:
  dp: dp > 1
