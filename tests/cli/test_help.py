"""What holds for every command."""

import inspect
import re
import shlex

import pytest
from typer.main import get_command

from stepward import trace
from stepward_infra.cli.main import app
from support.projects import REPO


def leaves(group, prefix=""):
    for name, command in group.commands.items():
        yield from leaves(command, f"{name} ") if hasattr(command, "commands") else [(prefix + name, command)]


COMMANDS = dict(leaves(get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_it_takes_json_and_its_help_shows_examples_that_parse(cli, name):
    command = COMMANDS[name]
    assert any("--json" in each.opts for each in command.params)
    shown = cli(*name.split(), "--help").stdout.partition("Example")[2]
    written = inspect.getdoc(command.callback).partition("Example:")[2]
    assert "".join(written.replace(";", " ").split()) in "".join(shown.replace(";", " ").split())
    examples = re.findall(rf"stepward {name}\b(.*?)(?=;\s+stepward | [>|] |$)", " ".join(written.split()))
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_the_reference_names_every_command_and_option():
    page = (REPO / "docs/cli.md").read_text()
    shared = page.partition("\n## Build")[0]
    rows = {row[1]: row[0] for row in re.finditer(r"(?m)^\| `stepward ([a-z]+(?: [a-z]+)?).*", page)}
    assert sorted(rows) == sorted(COMMANDS)
    for name, command in COMMANDS.items():
        known = {option for each in command.params for option in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", rows[name].split("` |")[0])) <= known, name
        for each in command.params:
            spellings = [option for option in (*each.opts, *each.secondary_opts) if option.startswith("-")]
            assert not spellings or any(option in rows[name] + shared for option in spellings), (name, spellings)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("stepward appr", ["approvals", "approve"]),
        ("stepward runs --status c", ["cancelled", "completed"]),
        ("stepward start su", ["support"]),
    ],
)
def test_completion(cli, monkeypatch, line, offered):
    monkeypatch.chdir(REPO)
    env = {"_STEPWARD_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert sorted(cli(env=env).stdout.split()) == offered


def test_the_manual_names_every_metric_and_log_event():
    page = (REPO / "docs/observability.md").read_text()
    events = re.findall(r'return "(\w+)"', inspect.getsource(trace))
    assert {"run_started", "run_ended"} <= set(events)
    assert [name for name in (*trace.METRICS, *events) if f"`{name}`" not in page] == []
