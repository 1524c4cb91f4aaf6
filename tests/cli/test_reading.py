"""Finding missions, and reading them."""

import json
import re

import httpx
import pytest

HOSTILE = "[red]x[/] [/oops] :smile:! \x1b]0;owned\x07\x1b[2J\x9b1m\u202e\rover &#x202e; <T>"
ON_A_TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}


def test_a_mission_is_named_by_any_unique_start_of_its_id_or_title(cli):
    short, long = cli.prepare("Fix"), cli.prepare("Fix the parser")

    for name, mission in (("fix", short), ("FIX T", long), (long["id"][:12], long), (short["id"], short)):
        assert cli.json("show", name)["mission"]["id"] == mission["id"]
    assert long["id"] in cli("show", "Fi", status=2)
    assert "Several missions are active" in cli("show", status=2)
    for name in ("parser", "", "x" * 300):
        assert cli.json("stop", name, status=1)["code"] == "mission-not-found"


def test_this_project_comes_first_also_from_a_subdirectory(cli, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    cli.prepare("Fix theirs", "--dir", tmp_path / "other")
    cli.prepare("Fix ours")
    (cli.project / "src").mkdir()
    monkeypatch.chdir("src")

    assert cli.json("show", "Fix")["mission"]["label"] == "Fix ours"
    assert cli.json("show", "Fix t")["mission"]["label"] == "Fix theirs"
    assert [mission["label"] for mission in cli.json("ls")["missions"]] == ["Fix ours"]
    assert "1 active in other projects" in cli("ls")
    assert len(cli.json("ls", "--all")["missions"]) == 2


def test_ls_pages(cli):
    for objective in ("One", "Two", "Three"):
        cli.prepare(objective)

    assert "add --skip 2" in cli("ls", "--limit", "2")
    assert [mission["label"] for mission in cli.json("ls", "--skip", "2")["missions"]] == ["One"]


def test_show_leads_with_the_briefing_and_then_with_the_result(cli):
    mission = cli.start()
    cli.run_on_daemon(cli.launch(mission, "lexer").finish)
    cli.call_tool(mission, "briefing", requestID="auto", summary="Under way.")
    cli.call_tool(
        mission, "report", taskKey="lexer", outcome="completed", summary="Lexed.", evidence=["make test"]
    )

    assert re.search(r"Under way\.\n1 task result came in after", cli("show"))
    assert re.search(r"Done.*Lexed\..*- make test.*Do lexer\.", cli("show", "--task", "lex"), re.S)

    cli.call_tool(mission, "report", final=True, outcome="completed", summary="Ported.")
    assert "Ported." in cli("show")
    assert "Under way." not in cli("show")


def test_any_conversation_of_the_family_can_be_read(cli):
    mission = cli.start()
    helper = cli.run_on_daemon(cli.launch(mission, "lexer").launch, "Count the tokens", title="Counter")
    cli.wait(mission, lambda view: len(view.activity.sessions) == 3)
    cli("say", "Port", "Keep the old names")

    assert re.search(rf"\n    ↳ Counter +Active .*{helper.id}", cli("show", "--sessions"))
    assert "Do lexer." in cli("read", "--task", "lexer")
    assert "Count the tokens" in cli("read", "--session", helper.id)
    cli.run_on_daemon(cli.get_coordinator(mission).finish)
    assert "Keep the old names" in cli("read")


def test_a_comparison_shows_its_verdict_and_scores(cli):
    mission = cli.start("Sort", "--compare", "simulated/small", "simulated/large")
    sides = ["model-a", "model-b"]
    for side in sides:
        cli.declare(mission, side, role=side, brief="Sort it.")
        cli.call_tool(mission, "report", taskKey=side, outcome="completed", summary="Sorted.")
    cli.declare(mission, "judge", role="comparator", blockedBy=sides)
    evidence = [{"kind": "file", "path": "sort.py", "sha256": "0" * 64}]
    scores = {"criterion": "Speed", "a": 6.5, "b": 9, "observation": "Y is quicker.", "evidence": evidence}
    artifact = {"version": 1, "kind": "comparison", "runRefs": sides, "results": [scores], "verdict": "b"}
    cli.call_tool(
        mission, "report", taskKey="judge", outcome="completed", summary="Judged.", artifact=artifact
    )

    for shown in cli("show"), cli("show", "--task", "judge"):
        assert "Verdict: simulated/large did better" in shown
        assert re.search(r"Criterion +simulated/small +simulated/large +Observation", shown)
        assert re.search(r"Speed +6.5 +9 +Y is quicker.", shown)


def test_export_holds_every_report_and_overwrites_nothing(cli):
    mission = cli.start()
    cli.declare(mission, "lexer")
    cli.call_tool(mission, "report", taskKey="lexer", outcome="blocked", summary="```\n# Not a heading")

    cli("export", "-o", "mission.md")
    cli("export", "-o", "mission.json")

    document = (cli.project / "mission.md").read_text()
    assert document.startswith("# Port the parser\n")
    assert "````text\n```\n# Not a heading\n````" in document
    assert json.loads((cli.project / "mission.json").read_text())["mission"]["id"] == mission["id"]
    assert "exists already" in cli("export", "-o", "mission.md", status=1)


@pytest.mark.parametrize("environment", [{}, ON_A_TERMINAL], ids=["pipe", "terminal"])
def test_no_text_of_a_model_or_a_user_can_drive_the_terminal(cli, environment):
    mission = cli.start(HOSTILE, "--notes", HOSTILE)
    child = cli.launch(mission, "lexer", HOSTILE, brief=HOSTILE)
    cli.declare(mission, "other")
    cli.call_tool(
        mission,
        "report",
        taskKey="other",
        outcome="failed",
        summary=HOSTILE,
        evidence=[HOSTILE],
        artifact={"a": HOSTILE},
    )
    cli.call_tool(mission, "briefing", requestID="auto", summary=HOSTILE, next=[{"text": HOSTILE}])
    cli.run_on_daemon(child.retry_provider, HOSTILE)
    cli.run_on_daemon(child.ask, HOSTILE, [HOSTILE])
    cli.wait_for_input(mission)

    for command, status in (
        (["ls"], 0),
        (["show", "--details"], 0),
        (["show", "--json"], 0),
        (["show", "--task", "other"], 0),
        (["show", "--sessions"], 0),
        (["read", "--task", "lexer", "--tools"], 0),
        (["answer"], 0),
        (["answer", mission["id"], "too", "many"], 2),
        (["show", HOSTILE + "?"], 1),
        (["watch"], 3),
        (["pause"], 0),
    ):
        printed = cli(*command, status=status, env=environment, color=True)
        ours = r"\x1b\[([0-9;]*m|\?25[lh]|1A|2K)|\r(?=\x1b)" if environment else "$^"
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", re.sub(ours, "", printed)), command
        assert "[red]x[/] [/oops] :smile:!" in printed, command
    assert "<T>" in cli("show", "--task", "other", env=environment).partition("Evidence")[0]
    assert "\x1b" not in cli("export")
    assert cli.json("show")["mission"]["objective"] == HOSTILE


def test_open_gives_a_link_that_signs_in_at_the_mission(cli):
    mission = cli.prepare()

    with httpx.Client(follow_redirects=True, trust_env=False, verify=False) as browser:
        page = browser.get(cli.json("open", "Port")["url"])

    assert page.status_code == 200
    assert mission["id"] in str(page.url) + page.text


def test_tab_completes_commands_and_missions(cli):
    mission = cli.prepare()

    def complete(words):
        shell = {
            "_MISSIOND_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return [row.partition(",")[2] for row in cli(env=shell, prog_name="missiond").split()]

    assert complete("missiond sch") == ["schedule"]
    assert complete("missiond stop Por") == [mission["id"][:12]]
    assert "_missiond_completion" in cli("completion", "zsh")
