# On the label `Run CICD`, or a maintainer's comment `/run-cicd COMMIT`. Both events take this file
# from the default branch, so a pull request can change neither the gate nor the verdict.
name: L1

on:
  pull_request_target:
    types: [labeled, synchronize, closed] # the last two only cancel a stale run
  issue_comment:
    types: [created]

permissions: {}

# Other labels and comments get a group of their own, so that they cancel nothing.
concurrency:
  group: >-
    L1-${{
      (github.event_name == 'pull_request_target'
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

  # The required status, on the commit that was tested. This job runs none of that commit's code. No
  # job may bear the status's name: GitHub would require both, and counts a skipped job as a success.
  status:
    needs: [gate, suite]
    if: ${{ !cancelled() && needs.gate.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      statuses: write
    steps:
      - env:
          GH_TOKEN: ${{ github.token }}
          SHA: ${{ needs.gate.outputs.sha }}
          RESULT: ${{ needs.suite.result }}
        run: |
          if [ "$RESULT" = success ]; then state=success; else state=failure; fi
          gh api "repos/$GITHUB_REPOSITORY/statuses/$SHA" --silent \
            -f context='fp8check L1' -f state="$state" \
            -f target_url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
