# Runs a selection of cases in shards, and merges them into one verdict. The other workflows call it.
name: suite

on:
  workflow_call:
    inputs:
      ref:
        description: The commit to test
        type: string
        required: true
      tier:
        description: L0, L1 or L2
        type: string
        required: true
      filter:
        type: string
        default: ""
      shards:
        type: number
        default: 1
      gpu:
        description: On the self-hosted GPU runners, or else on GitHub's CPU runners
        type: boolean
        default: true

permissions:
  contents: read

env:
  NAME: fp8check-${{ inputs.tier }}
  DURATIONS: durations-${{ inputs.tier }}-${{ inputs.gpu && 'gpu' || 'cpu' }}

jobs:
  # All shards must split by the same durations, so these are fetched once.
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      shards: ${{ steps.split.outputs.shards }}
    steps:
      - uses: actions/cache/restore@v5
        with:
          path: past/results.json
          key: ${{ env.DURATIONS }}-${{ github.run_id }}
          restore-keys: ${{ env.DURATIONS }}-
      - id: split
        env:
          COUNT: ${{ inputs.shards }}
        run: |
          echo "shards=[$(seq -s, "$COUNT")]" >>"$GITHUB_OUTPUT"
          mkdir -p past && echo "$COUNT" >past/shards
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ env.DURATIONS }}
          path: past
          retention-days: 7

  shard:
    needs: plan
    runs-on: ${{ fromJSON(inputs.gpu && '["self-hosted", "linux", "gpu"]' || '["ubuntu-24.04"]') }}
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ inputs.ref }}
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: ${{ env.DURATIONS }}
          path: ${{ runner.temp }}/past
      - uses: ./ci/action
        with:
          tier: ${{ inputs.tier }}
          filter: ${{ inputs.filter }}
          shard: ${{ matrix.shard }}/${{ inputs.shards }}
          durations: ${{ runner.temp }}/past/results.json
          # Pinned, so that a runner that lost its GPUs fails and does not pass on the CPU.
          device: ${{ inputs.gpu && 'cuda' || 'cpu' }}
          transport: ${{ inputs.gpu && 'nccl' || '' }}
          strict: ${{ inputs.gpu }}
          artifact: ${{ env.NAME }}-shard-${{ matrix.shard }}

  merge:
    needs: [plan, shard]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ inputs.ref }}
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          pattern: ${{ env.NAME }}-shard-*
          path: ${{ runner.temp }}/shards
      - uses: ./ci/action
        with:
          command: report
          targets: ${{ runner.temp }}/shards
          out: past
          strict: ${{ inputs.gpu }}
          artifact: ${{ env.NAME }}
      # Under these two events, what a pull request's code made would go into main's cache.
      - if: >-
          inputs.filter == ''
          && !contains(fromJSON('["issue_comment", "pull_request_target"]'), github.event_name)
        uses: actions/cache/save@v5
        with:
          path: past/results.json
          key: ${{ env.DURATIONS }}-${{ github.run_id }}-${{ github.run_attempt }}
