"""`schedule edit`, `rm`, and the HTTP trigger of a running daemon."""

import hmac

import httpx

from missiond.common.config import load_config
from missiond.common.daemon_file import find_daemon


def test_edit_keeps_the_omitted_options_and_rm_keeps_the_past_runs(cli):
    before = cli.json("schedule", "add", "Triage", "--at", "09:00", "--zone", "UTC", "--max-tokens", "900")[
        "schedule"
    ]["spec"]
    after = cli.json("schedule", "edit", "Triage", "Triage again", "--at", "7:30", "--nudges", "2")[
        "schedule"
    ]["spec"]
    assert after == before | {
        "instructions": "Triage again",
        "clock": {"time": "07:30", "zone": "UTC"},
        "nudges": 2,
    }
    assert "Say when it runs" in cli("schedule", "edit", "Triage", "--clear", "clock", status=2)
    run_id = cli.json("schedule", "run-now", "Triage")["schedule"]["pending"]["missionID"]
    cli("schedule", "rm", "Triage", "--yes")
    assert cli.json("schedule", "ls")["schedules"] == []
    assert cli.json("schedule", "show", "Triage")["schedule"]["history"][0]["missionID"] == run_id


def test_a_signed_request_needs_no_token_and_others_learn_nothing(cli):
    cli("schedule", "add", "Review", "--on-http", "--zone", "UTC")
    cli("schedule", "play", "Review")
    endpoint, body = cli.json("schedule", "webhook", "Review"), b'{"ref": "main"}'
    url = find_daemon(load_config().data_dir).url + endpoint["path"]
    assert url in "".join(cli("schedule", "webhook", "Review").split())
    headers = {
        "X-Hub-Signature-256": "sha256=" + hmac.new(endpoint["secret"].encode(), body, "sha256").hexdigest()
    }
    with httpx.Client(headers=headers, trust_env=False) as client:
        assert [client.post(url, content=body).json()["result"] for _ in range(2)] == ["queued", "duplicate"]
        rejections = [client.post(url, content=b"other"), client.post(url + "0", content=body)]
    assert {(each.status_code, each.json()["code"]) for each in rejections} == {(401, "invalid-signature")}
    assert rejections[0].content == rejections[1].content
