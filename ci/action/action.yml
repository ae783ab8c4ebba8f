name: fp8check
description: Runs fp8check's cases or merges the results of shards, and uploads the reports.

inputs:
  command:
    description: "`run`, `explore`, or `report` to merge the results below `targets`"
    default: run
  targets:
    description: Case files, folders or ids, one a line. For `report`, folders with results
    default: cases
  tier:
    description: L0, L1 or L2; by default all
    default: ""
  filter:
    description: An expression, such as `tp > 1 and fp8 != off`
    default: ""
  set:
    description: KEY=VALUE, one a line
    default: ""
  labels:
    description: KEY=VALUE, one a line. In a merged report each key is an axis
    default: ""
  device:
    description: cpu or cuda
    default: ""
  transport:
    description: Such as nccl or threads
    default: ""
  strict:
    description: Whether an unsupported case fails the run
    default: "true"
  shard:
    description: I/N. A shard leaves annotations and the summary to the merge
    default: ""
  durations:
    description: The results of an earlier run, to balance shards by; ignored if absent
    default: ""
  arguments:
    description: Further arguments, one a line
    default: ""
  out:
    description: The folder for results and reports
    default: fp8check-out
  artifact:
    description: >-
      The name under which `out` is uploaded, also after a failure; empty for no upload. By default
      `fp8check`, and in a matrix `fp8check-JOB-INDEX`
    default: ${{ strategy.job-total > 1 && format('fp8check-{0}-{1}', github.job, strategy.job-index) || 'fp8check' }}
  executable:
    description: An installed fp8check. By default the one beside this action is built
    default: ""

outputs:
  exit-code:
    description: That of fp8check
    value: ${{ steps.fp8check.outputs.exit-code }}

runs:
  using: composite
  steps:
    # Inputs reach the script as variables, so that no shell reads them.
    - id: fp8check
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/step"
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_TARGETS: ${{ inputs.targets }}
        INPUT_TIER: ${{ inputs.tier }}
        INPUT_FILTER: ${{ inputs.filter }}
        INPUT_SET: ${{ inputs.set }}
        INPUT_LABELS: ${{ inputs.labels }}
        INPUT_DEVICE: ${{ inputs.device }}
        INPUT_TRANSPORT: ${{ inputs.transport }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_DURATIONS: ${{ inputs.durations }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_EXECUTABLE: ${{ inputs.executable }}

    - id: scrubbed
      if: always() && inputs.artifact != ''
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/drop-unscrubbed" "$INPUT_OUT"
      env:
        INPUT_OUT: ${{ inputs.out }}

    # Without `overwrite`, so that two jobs with one name fail, and neither loses its results.
    # Archives cannot be scrubbed, and a name with a character that Windows forbids fails the upload.
    - if: always() && steps.scrubbed.outcome == 'success'
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: |
          ${{ inputs.out }}
          !${{ inputs.out }}/**/*.safetensors
          !${{ inputs.out }}/**/*.zip
          !${{ inputs.out }}/**/*.npz
          !${{ inputs.out }}/**/*.xz
          !${{ inputs.out }}/**/*.zst
          !${{ inputs.out }}/**/*.bz2
          !${{ inputs.out }}/**/scratch/**
          !${{ inputs.out }}/**/*[":<>|*?]*
