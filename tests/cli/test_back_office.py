"""Files, keys and signals on the command line, against a `stepward dev` in another process."""

import hashlib
import json
import re

import pytest

from support.office import OFFICE, PDF, PNG
from support.projects import until, write_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("office"), **OFFICE)


@pytest.fixture
def api(cli, own_dev):
    return lambda *args, **options: cli(*args, "--url", own_dev.ready["url"], **options)


def test_files_are_uploaded_and_shown(api, project):
    (project / "a\x1b[2J.pdf").write_bytes(PDF)
    (project / "b.png").write_bytes(PNG)
    run = api("start", "papers", "--file", "a\x1b[2J.pdf", "--json", code=3)
    assert run["files"][0]["sha256"] == hashlib.sha256(PDF).hexdigest()
    shown = api("send", run["run_id"], "--file", "b.png", "--answering", run["seq"], code=3).stdout
    assert "user: [b.png (18 bytes)]" in shown
    assert re.search(r"files: a.\[2J\.pdf \(275 bytes\), b\.png", shown)
    stale = api("send", run["run_id"], "Yes", "--answering", run["seq"], "--json", code=1)
    assert stale["error"]["code"] == "question_changed"


def test_a_run_is_found_and_signalled_by_its_key(api):
    shown = api("start", "order", "--business-key", "Ö/7", code=3).stdout
    (run_id,) = re.findall(r"it waits for the signal goods\n +stepward signal (\w+) goods --data", shown)
    assert re.search(r"key: Ö/7\n +now: waiting until 2\d\d\d-.* UTC", shown)
    listed = api("runs", "--workflow", "order", "--business-key", "Ö/7").stdout
    assert re.search(rf"key\n{run_id} +order +paused for signal .* Ö/7\n$", listed)
    assert "boxes" in api("signal", run_id, "goods", "--data", '{"boxes": "two"}', code=2).stderr
    by_key = ("signal", "order", "goods", "--business-key", "Ö/7", "--data", '{"boxes": 2}', "--key", "once")
    assert api(*by_key, "--no-wait", "--json") == {"run_id": run_id, "name": "goods"}
    assert api(*by_key, "--json", code=3)["paused_for"] == "approval"


def test_a_cancel_shows_the_clean_up(api):
    run_id = api("start", "order", "--json", code=3)["run_id"]
    shown = api("cancel", run_id).stdout
    assert "at clean_up: paused for approval" in shown
    assert "now: cleaning up after a cancel; undoing its effects" in shown
    assert api("approve", run_id, "--json", code=1)["status"] == "cancelled"


def test_show_says_what_a_run_is_doing(api):
    shown = api("start", "lines", "--context", '{"lines": [1, 2, 3], "hold": true}', code=3).stdout
    assert "now: 0 of 3 items done" in shown
    run_id = api("start", "nap", "--no-wait", "--json")["run_id"]
    until(lambda: "now: sleeping until 2" in api("show", run_id).stdout)


def test_a_principals_ended_runs_are_deleted_and_the_rest_are_named(api):
    who = ("--as", "ann", "--tenant", "acme")
    ended, waiting = (api("start", "papers", *who, "--json", code=3)["run_id"] for _ in range(2))
    api("cancel", ended, *who)
    assert re.search(rf"tenant\n{waiting} .* acme\n{ended} .* acme\n$", api("runs", "--principal", "ann").stdout)
    assert "cannot be undone" in api("delete", ended, "--reason", "asked", input="n\n", code=1).stderr
    assert api("delete", waiting, "--reason", "asked", "--yes", "--json", code=1)["error"]["code"] == "family_open"
    shown = api("delete", "--principal", "ann", "--reason", "Request \x1b[2J7", "--yes", code=1).stdout
    assert re.search(rf"{ended} +deleted +user .* Request .x1b\[2J7\nNot deleted: {waiting}: .* still open", shown)
    assert "Not reached: backups: " in shown
    assert api("delete", ended, "--reason", "again", "--yes", "--json")["deletions"][0]["reason"].endswith("7")
    api("show", ended, code=2)
    assert "none is listed for 'anne'" in api("delete", "--principal", "anne", "--reason", "asked", "--yes").stdout
    assert "--tenant" in api("keys", "once").stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("delete", "--reason", "asked"), "either RUN or --principal"),
        (("delete", "--principal", "", "--reason", "asked", "--yes"), "principal"),
        (("delete", "r1", "--reason", " ", "--yes"), "reason: "),
        (("start", "papers", "--file", "nowhere.pdf"), "cannot read nowhere.pdf"),
        (("start", "papers", "--file", "functions/model.py"), "is not a PDF"),
        (("start", "papers", "--file", "s3://inbox"), "takes a path or s3://BUCKET/KEY"),
        (("start", "papers", "--business-key", ""), "key"),
        (("runs", "--business-key", "A"), "needs --workflow"),
        (("runs", "--workflow", "order", "--business-key", ""), "key"),
        (("signal", "order", "goods", "--business-key", "none", "--data", '{"boxes": 1}'), "no run"),
        (("signal", "r1", "goods", "--data", "[]"), "takes a JSON object"),
    ],
    ids=str,
)
def test_wrong_usage_is_one_line(api, args, words):
    result = api(*args, code=2)
    assert (result.stdout, result.stderr.count("\n"), words in result.stderr) == ("", 1, True), result.stderr


def test_run_shows_an_escalation(cli, tmp_path):
    steps = {"signals": [{"name": "goods", "data": {"boxes": 1}}], "approvals": [{"wait": {"hours": 3}}]}
    (tmp_path / "late.json").write_text(json.dumps({"workflow": "order", **steps}))
    (tmp_path / "a.pdf").write_bytes(PDF)
    shown = cli("run", tmp_path / "late.json", "--business-key", "K", "--file", tmp_path / "a.pdf", code=3).stdout
    assert re.search(r"(?s)key: K\n +files: a\.pdf.*\[escalated to controllers\]", shown)


def test_at_a_terminal_run_asks_for_a_signal(terminal):
    session = terminal("run", "order")
    session.answer("signal goods, as JSON: ", "{")
    session.answer("(?s)takes JSON.*signal goods, as JSON: ", '{"boxes": 2}')
    session.answer(r"approve pay.*: ", "y")
    assert session.finish() == 0
