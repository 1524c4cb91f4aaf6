"""The rules under random sequences of requests."""

from graphlib import TopologicalSorter

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from missiond import MissionError
from missiond.common.settings import Limits
from missiond.rules import briefings, contracts, controls, delegation, mission_crud, reporting, revision
from missiond.rules.fold import fold_event
from missiond.rules.playbooks import BUILT_IN
from missiond.rules.restore import restore_mission
from missiond.rules.state import MissionState
from missiond_protocol import tools
from missiond_protocol.control import Receipt
from missiond_protocol.events import MissionCreated
from missiond_protocol.mission import Actor, Usage
from missiond_protocol.parsing import parse
from missiond_protocol.spec import MissionSpec
from tests.support.missions import INDEPENDENT, make_contract

KEYS = [f"t{number}" for number in range(8)]
outcomes = st.sampled_from(["completed", "completed", "completed", "blocked", "failed"])


def create_empty_state():
    return MissionState("msn_test", Limits(), {playbook.id: playbook for playbook in BUILT_IN})


class Mission(RuleBasedStateMachine):
    @initialize()
    def create(self):
        self.state, self.rows, self.accepted, self.now = create_empty_state(), [], [], 0
        actor = Actor(session_id="ses_lead", kind="coordinator", title="Lead", location="/p", joined_at=0)
        spec = MissionSpec(objective="Anything")
        event = MissionCreated(id="evt_0", at=0, project_id="p", spec=spec, coordinator=actor, prepared=False)
        self.submit(mission_crud.CreateCommand, event)

    def submit(self, command_type, *arguments):
        command = command_type(*arguments)
        self.now += 1
        before = self.state.build_snapshot(Usage()) if self.rows else None
        try:
            events = command.decide(self.state, self.now)
        except MissionError:
            assert self.state.build_snapshot(Usage()) == before
            return
        for event in events:
            fold_event(self.state, event)
            self.rows.append((self.state.revision, msgspec.json.encode(event)))
        if events:
            assert command.decide(self.state, self.now + 1) == []
            self.accepted.append(command)

    def draw_task_keys(self, data, most=2):
        known = list(self.state.tasks)
        return data.draw(st.lists(st.sampled_from(known), max_size=most, unique=True)) if known else []

    def terms(self, data, key):
        link = dict(zip(["parentTaskKey", "reuseFromTaskKey"], self.draw_task_keys(data), strict=False))
        mode = data.draw(st.sampled_from([{"kind": "native"}, {"kind": "native", **link}, INDEPENDENT]))
        return make_contract(key, blockedBy=self.draw_task_keys(data), executionMode=mode)

    @rule(data=st.data(), key=st.sampled_from(KEYS))
    def delegate(self, data, key):
        terms = self.terms(data, key)
        self.submit(
            delegation.DelegateTask, parse({"taskKey": terms.pop("key"), **terms}, tools.Delegate), None
        )

    @rule(data=st.data(), added=st.lists(st.sampled_from(KEYS), max_size=2, unique=True))
    def revise(self, data, added):
        call = {
            "expectedRevision": self.state.revision,
            "requestID": str(self.now),
            "reason": "Because.",
            "retireTasks": [{"taskKey": key} for key in self.draw_task_keys(data)],
            "addTasks": [self.terms(data, key) for key in added],
            "dependencyUpdates": [
                {"taskKey": key, "blockedBy": self.draw_task_keys(data) + added[:1]}
                for key in self.draw_task_keys(data)
            ],
        }
        self.submit(revision.RevisePlan, parse(call, tools.Revise))

    @precondition(lambda self: self.state.tasks)
    @rule(data=st.data(), outcome=outcomes)
    def report(self, data, outcome):
        task = self.state.tasks[data.draw(st.sampled_from(list(self.state.tasks)))]
        call = tools.FileReport(outcome=outcome, summary="Done.")
        if task.actor_session_id:
            self.submit(delegation.AcknowledgeDispatch, task.key, task.admission_id)
            self.submit(reporting.FileSpecialistReport, task.key, task.actor_session_id, call)
        else:
            self.submit(reporting.FileSubagentReport, task.key, call, reporting.fingerprint_report(call))
        for report_id in list(self.state.unnotified_reports)[:1]:
            self.submit(reporting.AcknowledgeNotification, report_id)

    @rule()
    def brief(self):
        call = tools.Brief(request_id=str(self.now), based_on_revision=self.state.revision, summary="Fine.")
        self.submit(briefings.PublishBriefing, call)

    @precondition(lambda self: self.now > 15)
    @rule(
        action=st.sampled_from(["pause", "start", "start", "start", "stop", "finish"]),
        reached=st.integers(0, 9),
    )
    def control(self, action, reached):
        if action == "finish":
            self.submit(
                reporting.FinishMission, tools.FileReport(outcome="completed", summary="Done.", final=True)
            )
        else:
            self.submit(controls.RequestControl, action, str(self.now))
        for session_id in self.state.pending[:reached]:
            receipt = Receipt(session_id=session_id, disposition="interrupt-observed")
            self.submit(controls.RecordReceipt, self.state.control.id, receipt)

    @invariant()
    def the_journal_gives_the_same_map(self):
        restored = restore_mission(create_empty_state, self.rows, project_id="p", directory="/p")
        assert restored.build_snapshot(Usage()) == self.state.build_snapshot(Usage())

    @invariant()
    def no_replay_changes_anything(self):
        for command in self.accepted:
            try:
                events = command.decide(self.state, self.now)
            except MissionError:
                # Only a declaration has no request id, so that its task's fate can refuse a repeat.
                assert isinstance(command, delegation.DelegateTask)
            else:
                # Repeating the call is how a blocked independent task is dispatched once it is ready.
                assert [type(event).__name__ for event in events] in ([], ["TaskDispatching"])

    @invariant()
    def the_plan_is_sound(self):
        tasks = self.state.tasks
        live = list(self.state.live_tasks())
        TopologicalSorter(
            {task.key: task.blocked_by + contracts.list_source_keys(task) for task in live}
        ).prepare()
        for task in live:
            satisfied = all(tasks[key].status == "completed" for key in task.blocked_by)
            assert (task.status == "blocked") == (not satisfied)
            assert all(tasks[key].status != "withdrawn" for key in task.blocked_by)
        assert sorted(self.state.frontier) == sorted(task.key for task in live if task.status == "ready")
        if self.state.status == "completed":
            assert all(task.status == "completed" for task in live)


TestMission = Mission.TestCase
TestMission.settings = settings(
    max_examples=100, stateful_step_count=40, deadline=None, derandomize=True, database=None
)
