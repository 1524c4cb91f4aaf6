import pytest

from missiond.display import display_text
from missiond_protocol.control import Control, Descendants, Receipt, Target


def build_stop_control(descendants=None, *, pending=()):
    receipts = [Receipt(session_id="ses_a", disposition="interrupt-observed", descendants=descendants)]
    return Control(
        id="evt_1",
        action="stop",
        request_id="r",
        targets=[Target(session_id=name, location="/") for name in ("ses_a", *pending)],
        pending=list(pending),
        receipts=receipts,
        requested_at=0,
    )


@pytest.mark.parametrize(
    ("control", "words", "tone"),
    [
        (build_stop_control(Descendants(complete=True)), "Stop is confirmed", "good"),
        (
            build_stop_control(Descendants(complete=True), pending=["ses_b"]),
            "not yet confirmed for 1 of 2",
            "attention",
        ),
        (build_stop_control(Descendants(complete=False)), "may not have stopped", "bad"),
        (build_stop_control(), "subagents were not checked", "attention"),
    ],
)
def test_a_halt_is_called_confirmed_only_when_every_receipt_is_complete(control, words, tone):
    phrase = display_text.describe_control(control)

    assert words in phrase.text
    assert phrase.tone == tone


@pytest.mark.parametrize(
    ("word", "figures"),
    [
        (display_text.format_cost, {0: "$0.00", 0.0002: "<$0.001", 0.004: "$0.004", 1234.5: "$1,234.50"}),
        (
            display_text.format_tokens,
            {999: "999", 1_000: "1k", 12_440: "12.4k", 999_960: "1M", 3_100_000: "3.1M"},
        ),
        (
            display_text.format_duration,
            {-5: "0s", 59_999: "59s", 185_000: "3m 05s", 7_800_000: "2h 10m", 9e7: "1d 1h"},
        ),
    ],
)
def test_number_formats(word, figures):
    assert {figure: word(figure) for figure in figures} == figures
