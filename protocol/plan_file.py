"""The TOML form of a plan: parsing with errors that name the line, and export."""

import re
from difflib import get_close_matches
from typing import Any
lazy import tomllib

import msgspec

from .base import Input, Key, OptionalText, Text
from .checks import Checks, ProtectedPaths, Setup
from .dispatch import MAX_PLAN_TASKS, InvalidPlanError, Plan, PlanTask, sort_into_waves
from .errors import InvalidInput
from .mission import MissionMap
from .plan import Task

MAX_PLAN_FILE_BYTES = 8 * 1024 * 1024

_TASK_HEADER = re.compile(r"\s*\[\[\s*tasks\s*\]\]")
_FORMAT_HINTS = {
    **dict.fromkeys(
        ("key", "role", "blocked_by", "playbook"),
        "A key has 2 to 64 characters from a-z, 0-9, `.`, `_` and `-`, and starts with a letter or a digit",
    ),
    "model": "Expected PROVIDER/MODEL or PROVIDER/MODEL#VARIANT",
}


class PlanFile(Input):
    """A plan, with the options of its mission that the file sets."""

    objective: Text | None = None
    notes: OptionalText | None = None
    playbook: Key | None = None
    checks: Checks | None = None
    setup: Setup | None = None
    protected_paths: ProtectedPaths | None = None
    tasks: list[PlanTask]

    @property
    def plan(self) -> Plan:
        return Plan(tasks=self.tasks)


def parse_plan_file(text: str) -> PlanFile:
    """Parse and validate `text`, or raise `InvalidInput` with the line and the task."""
    if len(text) > MAX_PLAN_FILE_BYTES:
        raise _make_error(f"A plan file has at most {MAX_PLAN_FILE_BYTES // 1024**2} MiB.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _make_error(f"Line {error.lineno}: this is not valid TOML. {error.msg}.") from None
    except RecursionError:
        raise _make_error("The plan file is nested too deeply.") from None
    lines, tables = text.split("\n"), document.get("tasks", [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise _make_error("Start each task with the line [[tasks]], in double brackets.")
    if len(tables) > MAX_PLAN_TASKS:
        raise _make_error(f"A plan has at most {MAX_PLAN_TASKS:,} tasks, and this one has {len(tables):,}.")
    headers = [index for index, line in enumerate(lines) if _TASK_HEADER.match(line)]

    def format_location(task_index: int | None, name: str) -> str:
        """Inline tables, or a header inside a string, leave a task's line unknown."""
        if task_index is not None and len(headers) != len(tables):
            return ""
        start, end = (0, len(lines)) if task_index is None else (*headers, len(lines))[task_index:][:2]
        pattern = re.compile(rf"""[\s\[]*["']?{re.escape(name)}["']?\s*[=\].]""")
        return f"Line {next((n for n in range(start, end) if pattern.match(lines[n])), start) + 1}: "

    def convert_table[T: Input](table: dict[str, Any], kind: type[T], task_index: int | None) -> T:
        values = {}
        fields = {field.name: field for field in msgspec.structs.fields(kind)}
        for name in (*table, *(name for name in fields if fields[name].required and name not in table)):
            try:
                values[name] = _convert_value(table, name, fields)
            except ValueError as error:
                subject = "" if task_index is None else f"task {table.get('key', task_index + 1)!s:.64}: "
                message = f"{format_location(task_index, name)}{subject}{error}."
                raise _make_error(message[0].upper() + message[1:]) from None
        return kind(**values)

    options = convert_table(document | {"tasks": []}, PlanFile, None)
    if not tables:
        raise _make_error("The plan has no task. Start each one with the line [[tasks]].")
    tasks = [convert_table(table, PlanTask, index) for index, table in enumerate(tables)]
    try:
        sort_into_waves(tasks)
    except InvalidPlanError as error:
        location = format_location(error.task_index, "key" if error.code == "invalid-plan" else "blocked_by")
        raise InvalidInput(error.code, location + error.message) from None
    return msgspec.structs.replace(options, tasks=tasks)


def export_plan(mission: MissionMap) -> PlanFile:
    """Return the live tasks of a mission in any task mode."""
    return PlanFile(
        objective=mission.objective,
        notes=mission.notes or None,
        playbook=None if mission.template == "custom" else mission.template,
        checks=mission.checks or None,
        setup=mission.setup or None,
        protected_paths=mission.protected_paths or None,
        tasks=[export_task(task) for task in mission.tasks if task.status != "withdrawn"],
    )


def export_task(task: Task) -> PlanTask:
    execution = task.execution
    return PlanTask(
        key=task.key,
        brief=task.brief,
        title=None if task.title == task.key else task.title,
        role=task.role,
        blocked_by=task.blocked_by,
        checks=task.progress.checks if task.progress else [],
        agent=execution.agent if execution else None,
        model=str(execution.model) if execution and execution.model else None,
        runtime=execution.runtime if execution else None,
    )


def format_plan_file(file: PlanFile) -> str:
    return "\n".join(filter(None, (_format_table(file), format_tasks(file.tasks))))


def format_tasks(tasks: list[PlanTask]) -> str:
    return "\n".join(f"[[tasks]]\n{_format_table(task)}" for task in tasks)


def _convert_value(table: dict[str, Any], name: str, fields: dict[str, msgspec.structs.FieldInfo]) -> Any:
    if name not in fields:
        similar = get_close_matches(name.lower(), fields, n=1)
        hint = f"Use {similar[0]}" if similar else f"The keys are {', '.join(fields)}"
        raise ValueError(f"unknown key {name:.64}. {hint}")
    if name not in table:
        raise ValueError(f"{name} is missing")
    try:
        return msgspec.convert(table[name], fields[name].type)
    except msgspec.ValidationError as error:
        cause = str(error).replace(" | null", "")
        if "matching regex" in cause:
            cause = _FORMAT_HINTS.get(name, "Expected text that is not blank")
        raise ValueError(f"{name} = {table[name]!r:.80} is not valid. {cause}") from None


def _format_table(record: Input) -> str:
    values = ((field, getattr(record, field.name)) for field in msgspec.structs.fields(record))
    return "".join(
        f"{field.name} = {_format_value(value)}\n"
        for field, value in values
        if field.name != "tasks" and value not in (field.default, [])
    )


def _format_value(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    lines = [_escape_line(line) for line in value.split("\n")]
    return f'"{lines[0]}"' if len(lines) == 1 else '"""\n{}"""'.format("\n".join(lines))


def _escape_line(line: str) -> str:
    """Escape quotes, backslashes and every character that a terminal would interpret."""
    escaped = line.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in escaped)


def _make_error(message: str) -> InvalidInput:
    return InvalidInput("invalid-plan", message)
