name: manual

on:
  workflow_dispatch:
    inputs:
      tier:
        type: choice
        options: [L0, L1, L2]
        default: L1
      filter:
        description: An expression, such as `tp > 1 and fp8 != off`
        type: string
      shards:
        type: choice
        options: ["1", "2", "4", "8"]
        default: "1"
      gpu:
        description: On the self-hosted GPU runners
        type: boolean
        default: true

permissions: {}

concurrency:
  group: manual-${{ github.ref }}-${{ inputs.tier }}-${{ inputs.filter }}
  cancel-in-progress: true

jobs:
  suite:
    uses: ./.github/workflows/suite.yml
    permissions:
      contents: read
    with:
      ref: ${{ github.sha }}
      tier: ${{ inputs.tier }}
      filter: ${{ inputs.filter }}
      shards: ${{ fromJSON(inputs.shards) }}
      gpu: ${{ inputs.gpu }}
