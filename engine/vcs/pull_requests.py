"""Pushes a branch, and opens or updates its pull request with the `gh` command."""

import shutil
from dataclasses import replace

from missiond_protocol.errors import Conflict

from .command import Git, get_base_environment
from .creation import CHECKOUT_TIMEOUT_S
from .errors import format_output
from .process import run_process


async def open_pull_request(git: Git, commit: str, branch: str, target: str, title: str, body: str) -> str:
    """Push `commit` as `branch`, and return the pull request's URL. Repeating the call opens no second one."""
    environment = get_base_environment() | dict(git.variables) | {"GH_PROMPT_DISABLED": "1"}
    if not (executable := shutil.which("gh", path=environment.get("PATH"))):
        raise Conflict("pull-request-failed", "--pr needs the gh command on the PATH. Nothing was pushed.")

    async def run_gh(*arguments: str, stdin: str = "") -> str:
        try:
            result = await run_process(
                [executable, "pr", *arguments],
                directory=git.directory,
                environment=environment,
                timeout_s=git.timeout_s,
                stdin=stdin.encode(),
                inline=git.inline,
            )
        except TimeoutError:
            cause = f"no answer within {git.timeout_s:g} s"
        else:
            if not result.returncode:
                return result.stdout.decode(errors="replace").strip().rpartition("\n")[2]
            cause = format_output(result.stderr)
        raise Conflict(
            "pull-request-failed", f"{branch} was pushed, but gh pr {arguments[0]} failed: {cause}."
        )

    remote, ref = await _choose_remote(git, target), f"refs/heads/{branch}"
    result = await replace(git, timeout_s=CHECKOUT_TIMEOUT_S).run(
        "push", "--quiet", "--", remote, f"{commit}:{ref}"
    )
    if result.returncode:
        raise Conflict("pull-request-failed", f"The push to {remote} failed: {format_output(result.stderr)}.")
    branches = (f"--head={branch}", f"--base={target}")
    if url := await run_gh("list", *branches, "--state=open", "--json=url", "--jq=.[].url"):
        await run_gh("edit", url, "--body-file=-", stdin=body)
        return url
    return await run_gh("create", *branches, f"--title={title}", "--body-file=-", stdin=body)


async def _choose_remote(git: Git, target: str) -> str:
    remotes = (await git.read_text("remote")).split()
    for key in (f"branch.{target}.pushRemote", "remote.pushDefault", f"branch.{target}.remote"):
        if (remote := await git.read_text("config", key, max_status=1)) in remotes:
            return remote
    if len(remotes) == 1 or "origin" in remotes:
        return "origin" if "origin" in remotes else remotes[0]
    message = "--pr needs a remote to push to. Add one called origin, or set remote.pushDefault."
    raise Conflict("pull-request-failed", message)
