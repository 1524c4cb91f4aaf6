"""A worktree mission's work is committed under the user's identity, hooks and signing."""

import subprocess

import pytest

from missiond.vcs import commits
from missiond_protocol.errors import Conflict
from tests.checks.support import IS_FIXED, install_program, list_files
from tests.support.missions import expect_error
from tests.worktrees.support import add_submodule, commit, install_hook, make_repository, run_git, write_files


async def test_the_verified_tree_is_committed_without_included_files(complete, root):
    write_files(root, {".gitignore": ".env\n", ".env": "SECRET=1\n"})
    commit(root, ".worktreeinclude", ".env\n")
    work = await complete(checks=["test -f .env"])
    result = (await work.mission.snapshot()).result
    assert (
        run_git(work.directory, "log", "-1", "--format=%H %T %an %s")
        == f"{result.commit} {result.tree} The User Fix the notes"
    )
    assert ".env" not in list_files(work.directory)
    assert run_git(work.directory, "status", "--porcelain") == ""


@pytest.mark.parametrize("ending", ["git add notes.txt", "exit 1"])
async def test_what_a_formatter_hook_rewrites_is_checked_again(complete, root, ending):
    install_hook(
        root, f"grep -q neat notes.txt && exit; echo neat >> notes.txt; {ending}", ".git/hooks/pre-commit"
    )
    work = await complete(checks=["cat notes.txt"])
    mission = await work.mission.snapshot()
    last_check = [run for run in mission.check_runs if run.kind == "check"][-1]
    assert last_check.output == "fixed\ntwo\nneat\n"
    assert last_check.tree == run_git(work.directory, "rev-parse", "HEAD^{tree}")
    assert mission.rejections == []


@pytest.mark.parametrize("hook", ["pre-commit", "commit-msg"])
async def test_a_hook_that_refuses_is_a_failed_check_and_the_work_is_kept(start, root, hook):
    install_hook(root, "echo Not like this; exit 1", f".git/hooks/{hook}")
    work = await start(worktree=True, max_attempts=2)
    work.write(notes="fixed\n")
    with pytest.raises(Conflict, match=f"(?s)The {hook} hook failed.*Not like this"):
        await work.finish()
    assert (await work.finish())["status"] == "failed"
    assert (work.directory / "notes.txt").read_text() == "fixed\n"
    assert run_git(work.directory, "rev-list", "--count", "HEAD") == "1"


async def test_hooks_that_only_the_main_checkout_has_installed_run_and_an_agents_do_not(start, root):
    run_git(root, "config", "core.hooksPath", ".husky/_")
    install_hook(root, "echo The installed hook; exit 1", ".husky/_/pre-commit")
    work = await start(worktree=True)
    install_hook(work.directory, "exit 0", ".husky/_/pre-commit")
    with pytest.raises(Conflict, match="The installed hook"):
        await work.finish()


async def test_hooks_that_are_installed_nowhere_are_not_skipped(complete, root):
    run_git(root, "config", "core.hooksPath", ".husky/_")
    work = await complete()
    result = (await work.mission.snapshot()).result
    assert result.commit is None
    assert "--setup" in result.commit_error
    with expect_error("commit-failed"):
        await work.mission.land()


def enable_signing(root, key, passphrase):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", key], check=True)
    for name, value in (("commit.gpgSign", "true"), ("gpg.format", "ssh"), ("user.signingKey", str(key))):
        run_git(root, "config", name, value)


async def test_a_key_with_a_passphrase_gives_no_commit_until_it_is_usable(
    complete, root, tmp_path, monkeypatch
):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "never")
    enable_signing(root, tmp_path / "locked", "a passphrase")
    work = await complete(checks=[IS_FIXED])
    assert "cannot ask for a passphrase" in (await work.mission.snapshot()).result.commit_error
    assert run_git(work.directory, "rev-list", "--count", "HEAD") == "1"
    enable_signing(root, tmp_path / "unlocked", "")
    commit(root, "other.txt", "other\n")
    await work.mission.land()
    assert all(
        "BEGIN SSH SIGNATURE" in run_git(root, "cat-file", "commit", each) for each in ("main", "main^2")
    )


async def test_a_signing_program_that_hangs_is_killed(complete, root, tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "SIGNING_TIMEOUT_S", 0.5)
    install_program(tmp_path, "signer", "sleep 600")
    run_git(root, "config", "commit.gpgSign", "true")
    run_git(root, "config", "gpg.program", str(tmp_path / "signer"))
    assert "did not answer" in (await (await complete()).mission.snapshot()).result.commit_error


@pytest.mark.parametrize("switch", [(), ("-c", "elsewhere"), ("--detach",)])
async def test_an_agents_own_commits_are_checked_and_landed_from_any_branch(start, finish, root, switch):
    work = await start(checks=[IS_FIXED], worktree=True)
    if switch:
        run_git(work.directory, "switch", *switch)
    commit(work.directory, "notes.txt", "fixed\n")
    work.write(uncommitted="more\n")
    await finish(work)
    await work.mission.land()
    assert list_files(root) == ["notes.txt", "uncommitted.txt"]
    assert (root / "notes.txt").read_text() == "fixed\n"


async def test_a_switch_that_leaves_commits_behind_is_rejected(start):
    work = await start(worktree=True)
    commit(work.directory, "first.txt", "first\n")
    run_git(work.directory, "switch", "-c", "elsewhere", "main")
    with pytest.raises(Conflict, match="on elsewhere, which lacks commits of mission/"):
        await work.finish()


async def test_an_unfinished_rebase_is_rejected(start, root):
    work = await start(worktree=True)
    commit(work.directory, "notes.txt", "ours\n")
    commit(root, "notes.txt", "theirs\n")
    with pytest.raises(subprocess.CalledProcessError):
        run_git(work.directory, "rebase", "main")
    with pytest.raises(Conflict, match="A git rebase is in progress"):
        await work.finish()


async def test_work_that_no_commit_would_contain_is_rejected(start, root, tmp_path):
    add_submodule(root, make_repository(tmp_path / "library"))
    work = await start(worktree=True)
    make_repository(work.directory / "nested")
    write_files(work.directory, {"vendor/lib/notes.txt": "edited\n"})
    with pytest.raises(Conflict, match="nested/, vendor/lib"):
        await work.finish()
