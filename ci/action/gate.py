"""Decides which commit of a pull request may run on self-hosted runners.

Writes `sha=COMMIT` to GITHUB_OUTPUT, or exits 1 with the reason. Needs GitHub's `gh`.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

COMMAND = "/run-cicd"


class RefusalError(Exception):
    """The commit is not approved."""


def api(path: str, *options: str) -> Any:
    url = f"repos/{os.environ['GITHUB_REPOSITORY']}/{path}"
    answer = subprocess.run(["gh", "api", url, *options], capture_output=True, text=True)
    if answer.returncode != 0:
        raise RefusalError(f"GitHub did not answer for {path}, so nothing is approved.")
    return json.loads(answer.stdout)


def is_maintainer(user: dict[str, Any]) -> bool:
    return api(f"collaborators/{user['login']}/permission")["permission"] in ("admin", "write")


def is_fork(pull: dict[str, Any]) -> bool:
    source = pull["head"]["repo"]  # null once the fork is deleted
    return source is None or source["full_name"] != os.environ["GITHUB_REPOSITORY"]


def commit_for_label(event: dict[str, Any]) -> str:
    """A fork can push just before the label is added, so the label alone approves nothing."""
    pull = event["pull_request"]
    sha: str = pull["head"]["sha"]
    if not is_fork(pull):
        return sha
    pages = api(f"pulls/{pull['number']}/reviews", "--paginate", "--slurp")
    reviews = [review for page in pages for review in page if review["user"]]
    latest = {each["user"]["login"]: each for each in reviews if each["state"] != "COMMENTED"}
    for review in latest.values():
        approves = review["state"] == "APPROVED" and review["commit_id"] == sha
        if approves and is_maintainer(review["user"]):
            return sha
    raise RefusalError(
        f"No maintainer has approved {sha}. Approve it in a review and add the label again, "
        f"or comment `{COMMAND} {sha}`."
    )


def commit_for_comment(event: dict[str, Any]) -> str:
    """A comment's event holds no commit, so for a fork the comment must name it in full."""
    match = re.fullmatch(
        rf"{COMMAND}(?:\s+(\S+))?", event["comment"]["body"].splitlines()[0].strip()
    )
    if not match:
        raise RefusalError(f"Write `{COMMAND} COMMIT` on a line of its own.")
    if not is_maintainer(event["comment"]["user"]):
        raise RefusalError("Only someone with write access can start this run.")
    pull = api(f"pulls/{event['issue']['number']}")
    sha: str = pull["head"]["sha"]
    if match[1] == sha or (not is_fork(pull) and sha.startswith(match[1] or "")):
        return sha
    raise RefusalError(f"The head is {sha}. Review that commit, then comment `{COMMAND} {sha}`.")


def main() -> int:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_text(encoding="utf-8"))
    try:
        sha = commit_for_comment(event) if "comment" in event else commit_for_label(event)
    except RefusalError as refusal:
        print(f"::error title=Not approved::{refusal}")
        return 1
    with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as output:
        output.write(f"sha={sha}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
