"""The tool descriptions. The arguments are described on their types, in `missiond_protocol.tools`."""

from collections.abc import Mapping

TOOL_DESCRIPTIONS: Mapping[str, str] = {
    "inspect": (
        "Read your mission: its map of tasks and reports, the ready tasks (`frontier`) and its playbook. "
        "With `taskKey`, read one task. A long result comes in pages and says so: call this with the next "
        "`page` until you have them all. With `start`, begin a new mission, only if a person asks for "
        "one. Subagents have no use for the mission tools, unless they are told to read the map."
    ),
    "delegate": (
        "Coordinator only. Add one task to the plan. A native task (the default) is only recorded: when it "
        "is ready, run it by calling `subagent` with the returned `launch` arguments and `assignmentPrompt`, "
        "then file its result with mission_report. An independent task is sent to a session of its own, "
        "which reports by itself; if it is `blocked`, repeat the call once it is ready. Repeating an "
        "identical call is safe. Here and in every result, `tasks` holds only the tasks that the call touched."
    ),
    "revise": (
        "Coordinator only. Change the plan in one step that applies wholly or not at all: edit the objective "
        "or notes, retire tasks, add tasks, or rewrite the dependencies of tasks that have not begun. To "
        "replace a task, give `replacementTaskKey` on the old one and `replacesTaskKey` on the new one. Each "
        "task that depended on a retired one needs a dependency update, or must be retired too. It starts "
        "and stops nothing."
    ),
    "report": (
        "File a result. A specialist reports the task that it was sent. The coordinator files a native "
        "task's result under its `taskKey`, once the subagent has answered, and ends the mission with "
        "`final: true` and no `taskKey`. A report cannot be changed afterwards. A subagent never calls this: "
        "it answers its parent."
    ),
    "briefing": (
        "Coordinator only. Tell the person where the mission stands, in their language and in plain words: "
        "a short summary, and up to three items each of what is achieved, ongoing, in the way and next. It "
        "replaces the previous briefing, raises the revision and starts nothing."
    ),
    "interrupt": (
        "Coordinator only. Halt whatever still runs for a task that you have retired with mission_revise, "
        "its subagents included. Other tasks are left alone. Repeating it is harmless."
    ),
    "prepare": (
        "Coordinator only. Set up a separate mission, with a coordinator of its own, for work outside your "
        "objective. It does nothing until a person starts it. If the answer is `prepare-uncertain`, repeat "
        "the call with the same `requestID`."
    ),
}
