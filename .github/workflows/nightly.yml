name: nightly

on:
  schedule:
    - cron: "17 2 * * *"

permissions: {}

concurrency:
  group: nightly
  cancel-in-progress: true

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        # Pull requests can read only the default branch's cache, so L1's durations come from here.
        include: [{tier: L1, shards: 4}, {tier: L2, shards: 8}]
    uses: ./.github/workflows/suite.yml
    permissions:
      contents: read
    with:
      ref: ${{ github.sha }}
      tier: ${{ matrix.tier }}
      shards: ${{ matrix.shards }}

  # Each night draws other configurations. What fails is in the artifact, as case files under found/.
  explore:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./ci/action
        with:
          command: explore
          targets: |
            cases/options.yaml
            cases/experts.yaml
            runners/cases/megatron-te-cover.yaml
          device: cuda
          arguments: --minutes=60
          artifact: fp8check-explore
