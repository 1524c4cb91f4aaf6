"""The playbook with no fixed roles and no gate."""

from .base import Playbook


class Custom(Playbook):
    id = "custom"
    name = "Custom"
    description = "Any objective, with roles of the coordinator's choosing."
    method = """\
1. Declare the tasks that are clear now. Give each a short role key of your choice, such as `developer`.
2. Run unrelated tasks together.
3. After each result, reassess: add, replace or retire tasks as the evidence requires.
4. Finish when the objective is met, and that has been checked."""

    def get_profile_slot(self, role: str) -> str:
        return "specialist"
