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
