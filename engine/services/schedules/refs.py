"""Reads the Git refs that a schedule watches."""

from missiond_protocol.api.schedules import ScheduleSpec
from missiond_protocol.parsing import make_input_error

from ...vcs.command import Git
from ...vcs.layout import find_checkout_root, is_checkout_root


async def read_ref_commits(spec: ScheduleSpec, *, inline: bool) -> dict[str, str]:
    """Return the commit of each watched ref, or "" for one that does not exist."""
    refs = spec.triggers.refs if spec.triggers else []
    if not refs:
        return {}
    root = find_checkout_root(spec.directory or "")
    if not is_checkout_root(root):
        raise make_input_error(f"A ref trigger needs a Git repository, and {spec.directory} is not in one.")
    stdin = "".join(f"{ref}^{{commit}}\n" for ref in refs).encode()
    lines = (
        await Git(root, inline=inline).read_bytes("cat-file", "--batch-check=%(objectname)", stdin=stdin)
    ).splitlines()
    return {ref: line.decode() if line.isalnum() else "" for ref, line in zip(refs, lines, strict=True)}
