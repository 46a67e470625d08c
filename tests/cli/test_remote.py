"""The commands that talk to an API, against a real `stepward dev`."""

import json
import re
from urllib.request import Request, urlopen

import pytest

from support.desk import UNRULY

pytestmark = pytest.mark.usefixtures("dev")


def test_a_conversation_with_an_edited_approval(cli):
    run_id = cli("start", "refund", "-m", "Hi", "--as", "customer", "--json", code=3)["run_id"]
    assert f"stepward send {run_id}" in cli("show", run_id, code=3).stdout
    (approval,) = cli("send", run_id, "4821", "--json", code=3)["pending_approvals"]
    assert approval in cli("approvals", "--json")["approvals"]
    assert re.search(rf"{approval['approval_id']} +issue_refund .*1200\.00.* 0 of 2", cli("approvals").stdout)

    assert "no vote" in cli("approve", run_id, "--as", "customer", code=1).stderr
    assert "cannot be edited" in cli("approve", run_id, "--args", '{"order_id": "B"}', code=2).stderr
    edit = ("--args", '{"amount": "300"}', "--as", "finance")
    (edited,) = cli("approve", approval["approval_id"], *edit, "--json", code=3)["pending_approvals"]
    assert (edited["args"]["amount"], edited["voters"]) == ("300", ["finance"])
    run = cli("approve", run_id, "--json")
    assert (run["status"], run["tool_results"][-1]["data"]) == ("completed", {"refunded": "300"})

    assert "no open approval" in cli("approve", run_id, code=2).stderr
    assert cli("deny", edited["approval_id"], "--json", code=1)["error"]["code"] == "approval_closed"
    assert cli("show", run_id, "--at", 0, "--json")["stage"] == "intake"
    listed = cli("runs", "--workflow", "refund", "--status", "completed", "--limit", 1, "--json")["runs"]
    assert [each["run_id"] for each in listed] == [run_id]
    assert re.search(rf"{run_id} +refund +completed +settle +customer", cli("runs").stdout)


def test_deny_and_dev_prints_the_callback_link(cli, dev):
    run_id = cli("start", "credit", "-m", "Hi", "--json", code=3)["run_id"]
    event = next(event for event in map(json.loads, dev.stdout) if event["run_id"] == run_id)
    with urlopen(event["callback_url"]) as response:
        assert json.load(response)["name"] == "add_credit"
    assert "denied add_credit: Not ours" in cli("deny", run_id, "--comment", "Not ours", code=1).stdout


def test_resolve_then_fork(cli):
    shown = cli("start", "wire", "-m", "Pay", code=3).stdout
    run_id, call_id = re.search(r"stepward resolve (\S+) (\S+) --happened", shown).groups()
    cli("resolve", run_id, call_id, code=2)
    run = cli("resolve", run_id, call_id, "--happened", "--data", '"R-17"', "--json")
    assert run["tool_results"][0]["data"] == "R-17"
    assert f"could repeat send_wire ({call_id})" in cli("fork", run_id, "--at", 0, code=1).stderr
    fork = cli("fork", run_id, "--at", 0, "--acknowledge", call_id, "--state", '{"n": 1}', "--json", code=3)
    assert (fork["parent_run_id"], fork["state"], fork["paused_for"]) == (run_id, {"n": 1}, "outcome_unknown")


def test_breakpoints_goto_pause_and_cancel(cli):
    run = cli("start", "refund", "--before", "verify_identity", "--json", code=3)
    run_id = run["run_id"]
    assert run["paused_for"] == "breakpoint"
    assert "would break the proof" in cli("goto", run_id, "settle", code=3).stderr
    assert "did you mean 'retry'" in cli("goto", run_id, "rety", code=2).stderr
    assert cli("pause", run_id, "--before", "retry", "--json")["breakpoints"] == ["retry"]
    assert cli("resume", run_id, "--json", code=3)["paused_for"] == "reply"
    assert cli("goto", run_id, "retry", "--json", code=3)["stage"] == "retry"
    assert cli("pause", run_id, "--clear", "--json")["breakpoints"] == []
    cli("resume", run_id, code=3)
    cli("pause", run_id)
    assert cli("send", run_id, "-m", "4821", "--json", code=3)["paused_for"] == "request"
    assert cli("cancel", run_id, "--reason", "Gone", "--json")["error"] == {"code": "cancelled", "message": "Gone"}
    cli("show", run_id, code=1)


def test_edit_and_resume_a_failed_run(cli, tmp_path):
    run_id = cli("start", "fragile", "--context", '{"draft": 1}', "--json", code=1)["run_id"]
    (tmp_path / "state.json").write_text('{"by": 2}', encoding="utf-16")
    assert cli("edit", run_id, "--state", f"@{tmp_path}/state.json", "--clear", "draft", "--json")["state"] == {"by": 2}
    assert cli("resume", run_id, "--json")["result"] == 5


def test_a_key_starts_one_run_and_personal_data_is_revealed_until_erased(cli):
    start = ("start", "hello", "-m", "Card 4111 1111 1111 1111", "--key", "once", "--json")
    run_id = cli(*start, "--no-wait")["run_id"]
    run = cli(*start)
    assert (run["run_id"], run["status"]) == (run_id, "completed")
    token = run["messages"][0]["content"].removeprefix("Card ")
    assert "4111" in cli("reveal", run_id, token).stdout
    cli("erase", run_id, input="n\n", code=1)
    assert "4111" in cli("reveal", run_id, token, "--json")["values"][token]
    assert f"Erased the vault's values and the files of {run_id}" in cli("erase", run_id, "--yes").stdout
    assert "erased" in cli("reveal", run_id, token, code=1).stderr


def test_trace_exports_a_ledger_that_verifies_offline(cli, tmp_path):
    run, file = cli("start", "hello", "-m", "Hi", "--json"), tmp_path / "ledger.jsonl"
    shown = cli("trace", run["run_id"], "--export", file).stdout
    assert re.search(r"assistant +Hello\.", shown)
    assert shown.endswith(f"Verified {run['seq'] + 1} records; head {run['ledger_head']}\n")
    offline = {"STEPWARD_URL": "not even an address"}
    assert cli("trace", "--file", file, "--head", run["ledger_head"].upper(), env=offline).stdout == shown

    lines = file.read_text().splitlines(keepends=True)
    for text, bad, words in (
        ("".join(lines[:-1]), run["seq"], "stops before the run ends"),
        ("".join(lines)[:-20], run["seq"], "not a whole record"),
        ("".join(lines).replace("Hi", "Ho"), 0, "does not match its hash"),
        ("".join([lines[0], *lines[2:]]), 1, "missing or out of order"),
        ("".join([lines[0], '{"actor": "x", ' + lines[1][1:]]), 1, "not a whole record"),
        ("", 0, "empty"),
        ("[1]\n", 0, "not a whole record"),
    ):
        file.write_text(text)
        verdict = cli("trace", "--file", file, "--json", code=1)
        assert (verdict["verified"], verdict["first_bad_record"]) == (False, bad)
        assert words in verdict["problem"]

    file.write_text("".join(lines[:-1]))
    cli("trace", "--file", file, "--head", json.loads(lines[-2])["hash"])
    result = cli("trace", "--file", file, "--head", run["ledger_head"], "--export", tmp_path / "copy", code=1)
    assert "cut short or rewritten" in result.stdout
    assert result.stderr == "nothing was exported\n"
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("show", "r1"), "there is no run r1"),
        (("start", "helo", "-m", "Hi"), "try hello"),
        (("start", "hello", "-m", " "), "must not be blank"),
        (("start", "hello", "--context", "{"), "--context takes JSON"),
        (("start", "hello", "--context", "[]"), "takes a JSON object"),
        (("start", "hello", "--context", '{"a": NaN}'), "NaN is not a JSON value"),
        (("start", "hello", "--context", '{"a": 1, "a": 2}'), "given twice"),
        (("start", "hello", "--key", "鍵"), "--key may hold only"),
        (("runs", "--as", "a\nb"), "--as may hold only"),
        (("send", "r1"), "give the reply once"),
        (("show", "r1", "--at", "1", "--wait"), "not both"),
        (("pause", "r1", "--before", "a", "--clear"), "not both"),
        (("trace",), "give a run's id, or --file"),
        (("trace", "--file", "nowhere.jsonl"), "cannot read nowhere.jsonl"),
    ],
    ids=str,
)
def test_wrong_usage_is_one_line(cli, args, words):
    result = cli(*args, code=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert words in result.stderr
    assert words in cli(*args, "--json", code=2)["error"]["message"]


def test_progress_is_live_at_a_terminal_and_text_stays_text(cli, terminal):
    live = terminal("start", "hello", "-m", f"{UNRULY}\nVerified 1 records", NO_COLOR="1")
    assert live.finish() == 0
    assert re.search(r"user +<script>.*\n.*\n.* model +answers.*\n.* assistant +Hello\.\n", live.text)
    run_id = re.search(r"r[0-9a-f]{26}", live.text)[0]
    for text in (live.text, cli("show", run_id, color=True).stdout, cli("trace", run_id, color=True).stdout):
        assert "\\x1b[2J\\x1b]0;title\\x07 [red]a[/red] \\u202e005\n    | Verified 1 records" in text
        assert not re.search("[\x1b\x07\u202e]", text)


def test_tables_fit_the_terminal_and_obey_no_color(cli, terminal):
    run_id = cli("start", "hello", "-m", "Hi", "--json")["run_id"]
    wide = terminal("runs", "--limit", "1")
    narrow = terminal("runs", "--limit", "1", columns=50, NO_COLOR="1", PYTHONIOENCODING="ascii")
    assert (wide.finish(), narrow.finish()) == (0, 0)
    assert re.search(rf"{run_id} +hello +\x1b\[32mcompleted", wide.text)
    assert narrow.text.startswith(f"{run_id}\n  workflow       hello\n  status         completed\n")
    assert max(map(len, narrow.text.splitlines())) <= 50


def test_dev_and_console_both_serve_the_console(dev, serving):
    with urlopen(dev.ready["url"]) as response:
        assert b"<title>Stepward</title>" in response.read()
    with serving("console") as console:
        assert console.ready["api"] == dev.ready["url"]
        url, _, key = console.ready["url"].partition("#key=")
        with urlopen(Request(f"{url}console/api/workflows", headers={"X-Stepward-Key": key})) as response:
            assert sorted(json.load(response)["workflows"]) == dev.ready["workflows"]
        with pytest.raises(OSError, match="401"):
            urlopen(f"{url}console/api/workflows")


@pytest.mark.parametrize("command", ["dev", "console"])
def test_a_port_in_use_is_one_line(cli, dev, command):
    port = dev.ready["url"].rpartition(":")[2]
    line = cli(command, "--port", port, code=2).stderr
    assert re.fullmatch(rf"error: cannot listen on port {port} \(.*\): choose another with --port\n", line)
