# On the label `Run CICD`, or a maintainer's comment `/run-cicd COMMIT`.
name: L1

on:
  pull_request:
    types: [labeled, synchronize, closed] # the last two only cancel a stale run
  issue_comment:
    types: [created]

permissions: {}

# Other labels and comments get a group of their own, so that they cancel nothing.
concurrency:
  group: >-
    L1-${{
      (github.event_name == 'pull_request'
        && (github.event.action != 'labeled' || github.event.label.name == 'Run CICD')
        && github.event.pull_request.number)
      || (startsWith(github.event.comment.body, '/run-cicd')
        && contains(fromJSON('["OWNER", "MEMBER", "COLLABORATOR"]'), github.event.comment.author_association)
        && github.event.issue.number)
      || format('run-{0}', github.run_id)
    }}
  cancel-in-progress: true

jobs:
  gate:
    if: >-
      (github.event.action == 'labeled' && github.event.label.name == 'Run CICD')
      || (github.event.issue.pull_request && startsWith(github.event.comment.body, '/run-cicd'))
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
      pull-requests: read
    outputs:
      sha: ${{ steps.gate.outputs.sha }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.repository.default_branch }}
          sparse-checkout: ci/action
          persist-credentials: false
      - id: gate
        env:
          GH_TOKEN: ${{ github.token }}
        run: python3 ci/action/gate.py

  suite:
    needs: gate
    uses: ./.github/workflows/suite.yml
    permissions:
      contents: read
    with:
      ref: ${{ needs.gate.outputs.sha }}
      tier: L1
      shards: 4

  # The required check. GitHub counts a skipped job as a success, so on any other event this job
  # must not bear the required name.
  verdict:
    name: ${{ github.event.label.name == 'Run CICD' && 'fp8check L1' || 'L1 not requested' }}
    needs: suite
    if: always() && github.event.label.name == 'Run CICD'
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - env:
          RESULT: ${{ needs.suite.result }}
        run: test "$RESULT" = success

  # A comment's run belongs to the default branch, so the check is put on the tested commit here.
  verdict-of-comment:
    needs: [gate, suite]
    if: ${{ !cancelled() && github.event_name == 'issue_comment' && needs.gate.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      checks: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
          SHA: ${{ needs.gate.outputs.sha }}
          CONCLUSION: ${{ needs.suite.result == 'success' && 'success' || 'failure' }}
        run: >-
          gh api "repos/$GITHUB_REPOSITORY/check-runs" --silent
          -f name='fp8check L1' -f head_sha="$SHA" -f conclusion="$CONCLUSION"
          -f 'output[title]=L1'
          -f "output[summary]=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
