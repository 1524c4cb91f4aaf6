"""A synchronous script that runs one mission, prints its tasks as they change, and exits with its outcome.

    python examples/plain_script.py DATA_DIR PROJECT_DIR "The objective"

Set OPENCODE_URL and OPENCODE_SERVER_PASSWORD to use a particular OpenCode server.
"""

import os
import sys

import missiond


def main(data_dir: str, project_dir: str, objective: str) -> int:
    runtime = missiond.OpenCode(os.environ.get("OPENCODE_URL"))
    with missiond.open_blocking_kernel(data_dir, runtime=runtime) as kernel:
        mission = kernel.open_workspace(project_dir).create_mission(objective)
        try:
            mission.play()
            shown: dict[str, str] = {}
            for current in mission.changes():
                for task in current.tasks:
                    if shown.get(task.key) != task.status:
                        shown[task.key] = task.status
                        print(f"{task.key}: {task.status}")
        except KeyboardInterrupt:
            current = mission.stop()
    print(current.summary or current.status)
    return 0 if current.status == "completed" else 1


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
