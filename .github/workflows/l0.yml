# Every pull request. A fork's code runs on GitHub's own runners, on the CPU.
name: L0

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: L0-${{ github.ref }}
  cancel-in-progress: true

jobs:
  suite:
    uses: ./.github/workflows/suite.yml
    permissions:
      contents: read
    with:
      ref: ${{ github.sha }}
      tier: L0
      gpu: ${{ github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository }}

  # The required check. It always runs, since GitHub counts a skipped job as a success.
  verdict:
    name: fp8check L0
    needs: suite
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - env:
          RESULT: ${{ needs.suite.result }}
        run: test "$RESULT" = success
