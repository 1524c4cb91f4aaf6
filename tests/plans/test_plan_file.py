import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missiond import InvalidInput, PlanTask, format_plan_file, parse_plan_file
from missiond_protocol.plan_file import PlanFile

PLAN = '''objective = "Add CSV export"
checks = ["pytest -q"]

[[tasks]]
key = "writer"
brief = """
Write the CSV writer.
Add tests."""

[[tasks]]
key = "flag"
brief = "Add --csv."
blocked_by = ["writer"]
model = "openai/gpt-5#high"
'''


@pytest.mark.parametrize(
    "text",
    [
        PLAN,
        "\ufeff" + PLAN,
        PLAN.replace("\n", "\r\n"),
        PLAN.replace("\n", "\r"),
        f"\n\n{PLAN} \n\n",
        PLAN[:-1],
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert parse_plan_file(text) == PlanFile(
        objective="Add CSV export",
        checks=["pytest -q"],
        tasks=[
            PlanTask(key="writer", brief="Write the CSV writer.\nAdd tests."),
            PlanTask(key="flag", brief="Add --csv.", blocked_by=["writer"], model="openai/gpt-5#high"),
        ],
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("blocked_by", "blockedBy", "Line 13: task flag: unknown key blockedBy. Use blocked_by."),
        ("checks", "check", "Line 2: unknown key check. Use checks."),
        ('["writer"]', '["wrter"]', "Line 13: Task flag is blocked by wrter, which is not a task"),
        (
            'key = "writer"',
            'key = "writer"\nblocked_by = ["flag"]',
            "Line 6: .* cycle: writer → flag → writer",
        ),
        ('key = "flag"', 'key = "writer"', "Line 11: Two tasks have the key writer."),
        ('key = "flag"', 'key = "Flag"', "Line 11: task Flag: key = 'Flag' is not valid. A key has 2 to 64"),
        ('brief = "Add --csv."', "", "Line 10: task flag: brief is missing."),
        (
            '["writer"]',
            '"writer"',
            "Line 13: task flag: blocked_by = 'writer' is not valid. Expected `array`",
        ),
        ("openai/", "", "Line 14: .* Expected PROVIDER/MODEL"),
        ('"Add --csv."', "“Add --csv.”", "Line 12: this is not valid TOML."),
        ("[[tasks]]", "[[task]]", "Line 4: unknown key task. Use tasks."),
        (PLAN, "", "The plan has no task."),
        (PLAN, "[tasks]", "in double brackets"),
        (PLAN, "tasks = " + "[" * 1_500, "nested too deeply|not valid TOML"),
        (PLAN, "[[tasks]]\n" * 1_001, "at most 1,000 tasks, and this one has 1,001"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_the_line_and_the_task(old, new, expected):
    with pytest.raises(InvalidInput, match=expected):
        parse_plan_file(PLAN.replace(old, new))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.sampled_from('a "\\\n\r\t\x1b\x7f\u202eé😀'), max_size=30))
def test_an_exported_plan_reads_back_unchanged(text):
    file = PlanFile(
        objective=f"{text}.", tasks=[PlanTask(key="writer", brief=f".{text}", checks=[f"x{text}"])]
    )
    exported = format_plan_file(file)
    assert parse_plan_file(exported) == file
    assert exported.replace("\n", "").isprintable()
