"""Commands and predicates, as the worker's machine carries them out."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from stepward.kinds.runbook.nodes import DETAIL_CHARS
from stepward_infra.cli.worker.machine import carry_out
from support.projects import until

RUN = {"run_id": "r1", "stage": "work", "state": {"name": "$(touch pasted); `touch pasted`"}}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()
    Path("sub/empty").touch()
    Path("a.json").write_text('{"ok": true, "n": 1, "list": [{"x": null}]}', encoding="utf-8-sig")
    Path("b.json").write_text('{"f": false, "zero": 0, "none": [], "blank": " ", "nan": NaN, "n": 2}')
    Path("sub/.x.orig").write_text(" \r\n\t", encoding="utf-16")
    Path("blank").write_text(" \n")
    Path("link").symlink_to("gone")


def command(line, **more):
    return carry_out({"type": "command", "run": line, **more}, RUN)


def test_a_command_is_judged_by_its_exit_code():
    assert command("ls", cwd="sub") == (True, "exit code 0\nempty")
    assert command("echo oops >&2; exit 4") == (False, "exit code 4\noops")
    assert command("true", cwd="gone") == (False, "there is no folder gone")


@pytest.mark.parametrize(
    ("line", "passes"),
    [("false\ntrue\n", False), ("false; true", False), ("false | tail -1", False), ("false || true\ntrue", True)],
)
def test_any_failing_line_or_part_of_a_pipeline_fails_a_command(line, passes):
    assert command(line)[0] == passes


def test_a_missing_shell_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "sub")
    assert command("true") == (False, "commands are run by bash, which is not on the PATH")


@pytest.mark.parametrize("card", ["4111111111111111", "4111 1111 1111 1111", "4111\n1111\n1111\n1111"])
def test_a_long_line_keeps_its_end_and_no_part_of_a_card(card):
    for length in range(3960, 3990):
        Path("out").write_text(f"{'y' * 50} {card} {'x' * length}")
        _, detail = command("cat out")
        assert len(detail) <= DETAIL_CHARS
        assert detail.endswith("x" * min(length, 3984))
        assert card in detail or "1" not in detail


def test_state_reaches_a_command_as_a_file_and_never_as_shell_text():
    _, output = command('echo $STEPWARD_RUN_ID $STEPWARD_NODE; cat "$STEPWARD_STATE"')
    assert output.split("\n")[1] == "r1 work"
    assert json.loads(output.split("\n")[2]) == RUN["state"]
    assert not Path("pasted").exists()


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it looks for the process in /proc")
def test_a_timeout_kills_the_command_and_its_children():
    passed, detail = command("sleep 600 & echo $!; wait", timeout=1)
    assert (passed, detail.split("\n")[0]) == (False, "killed after 1 seconds")
    status = Path("/proc", detail.split("\n")[1], "cmdline")
    with suppress(FileNotFoundError, ProcessLookupError):  # it has gone, and that may be in the middle of a read
        until(lambda: not status.read_bytes())


def test_terminating_the_worker_ends_its_command():
    with pytest.raises(SystemExit):
        command("echo $$ > pid; sleep 0.5; kill $PPID; sleep 600")
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_long_output_keeps_its_last_whole_lines():
    _, detail = command("seq 1000000 1200000")
    assert len(detail) <= DETAIL_CHARS
    assert detail.endswith("1200000")
    assert {len(line) for line in detail.split("\n")[2:]} == {7}


def test_a_reviewer_command_reads_the_prompt_and_must_print_the_marker():
    review = {"type": "llm_review", "run": "cat", "accept_contains": "GOOD", "accept_regex": "^all"}
    verdicts = [carry_out({**review, "prompt": text}, RUN)[0] for text in ("all\nGOOD", "all\nNOT GOOD", "some\nGOOD")]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ({"path": "empty", "cwd": "sub"}, ""),
        ({"path": "gone"}, "gone does not exist"),
        ({"path": "gone", "exists": False}, ""),
        ({"path": "sub", "exists": False}, "sub exists"),
        ({"path": "sub/empty", "non_empty": True}, "is empty"),
        ({"path": "blank", "non_empty": True}, "is empty"),
        ({"path": "sub/*.orig", "non_empty": True}, "is empty"),
        ({"path": "link", "exists": False}, "link exists"),
        ({"path": "*.orig", "exists": False, "cwd": "sub"}, ".x.orig exists"),
        ({"path": "**/*.orig", "exists": False}, ".x.orig exists"),
        ({"path": "[ab].json", "exists": False}, "a.json exists"),
        ({"path": "*.rej", "exists": False}, ""),
        ({"path": "*.rej"}, "does not exist"),
        ({"path": "*.json", "json_path": "n"}, ""),
        ({"path": "*.json", "json_path": "n", "equals": 1}, "in b.json, n is 2"),
        *[({"path": "b.json", "json_path": key}, f"{key} is ") for key in ("f", "zero", "none", "blank", "nan")],
        ({"path": "b.json", "json_path": "none", "non_empty": True}, "none is []"),
        ({"path": "b.json", "json_path": "zero", "non_empty": True, "equals": 0}, ""),
        ({"path": "sub/empty", "json_path": "a"}, "not valid JSON"),
        ({"path": "sub", "json_path": "a"}, "not a JSON file"),
        ({"path": "a.json", "json_path": "ok", "equals": True}, ""),
        ({"path": "a.json", "json_path": "n", "equals": True}, "n is 1, not true"),
        ({"path": "a.json", "json_path": "list.0.x", "equals": None}, ""),
        ({"path": "a.json", "json_path": "list.1.x", "equals": None}, "has no list.1.x"),
        ({"path": "a.json", "json_path": "n", "one_of": [1, 2]}, ""),
        ({"path": "a.json", "json_path": "n", "one_of": ["1", 2]}, 'n is 1, not "1" or 2'),
    ],
)
def test_predicates(check, problem):
    passed, detail = carry_out({"type": "predicate", **check}, RUN)
    assert passed == (not problem)
    assert problem in detail
