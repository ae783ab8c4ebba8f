extends: megatron-core
command: ["{python}", "{here}/faults.py"]
keys:
  fault: {type: string, default: none}
