import subprocess
from pathlib import Path

from missiond_protocol.api.worktrees import GetWorktree, ListWorktrees, RemoveWorktree


def run_git(directory, *arguments):
    settings = [
        "-c",
        "user.name=missiond",
        "-c",
        "user.email=missiond@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    command = ["git", "-C", str(directory), *settings, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(directory, name, text):
    Path(directory, name).write_text(text)
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--message", "Change a file")


def make_repository(directory):
    directory.mkdir(exist_ok=True)
    run_git(directory, "init", "--initial-branch=main")
    commit(directory, "notes.txt", "one\ntwo\n")
    return directory


async def list_worktrees(workspace):
    return (await workspace.backend.perform(ListWorktrees(workspace_id=workspace.id))).worktrees


async def get_worktree(mission):
    workspace = mission.workspace
    return await workspace.backend.perform(GetWorktree(workspace_id=workspace.id, mission_id=mission.id))


async def remove(mission):
    workspace = mission.workspace
    return await workspace.backend.perform(RemoveWorktree(workspace_id=workspace.id, mission_id=mission.id))


def write_files(directory, files):
    for name, text in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)


def read_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_text() for path in files if ".git" not in path.parts}


def install_hook(repository, script, path=".git/hooks/post-checkout"):
    write_files(repository, {path: f"#!/bin/sh\n{script}\n"})
    Path(repository, path).chmod(0o755)


def add_submodule(repository, origin, path="vendor/lib"):
    allow_local_clone = ("-c", "protocol.file.allow=always")
    run_git(repository, *allow_local_clone, "submodule", "add", str(origin), path)
    run_git(repository, *allow_local_clone, "submodule", "update", "--init", "--recursive")
    run_git(repository, "commit", "--message", "Add a submodule")


async def create_stopped_mission(workspace, objective="Port the parser."):
    """Return a stopped mission and the directory of its worktree."""
    mission = await workspace.create_mission(objective, worktree=True)
    return mission, Path((await mission.stop()).directory)
