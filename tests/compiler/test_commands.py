"""`check`, `verify`, `export` and `compile`, as a user runs them."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
import rfc8785
import typer
from typer.testing import CliRunner

from stepward_infra.cli import static
from support.sources import HEADER, write

WIRE = """
    class Wire(Workflow):
        proofs = ["gate:pay -> [send, pay]"]
        @stage(initial=True, tools=["check"], on_error="end")
        async def gate(self):
            return Transition.to("pay" if await self.tools.check(code="1") else "end")
        pay = Agent("Pay.", tools=["send"], requires=["verified"])
        end = Agent("Apologise.")
"""
BROKEN = WIRE.replace('on_error="end"', 'on_error="pay"')
UNCLAIMED = WIRE.replace('"gate:pay -> [send, pay]"', "")


@pytest.fixture
def run(tmp_path, monkeypatch):
    app = typer.Typer()
    for command in (static.check, static.verify, static.export, static.compile_):
        app.command(command.__name__.rstrip("_"))(command)
    monkeypatch.chdir(tmp_path)

    def invoke(flow, *args):
        if flow is not None:
            write(tmp_path, flow)
        return CliRunner().invoke(app, args, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(
    ("flow", "codes"),
    [
        (WIRE, [0, 0, 0, 0]),
        (BROKEN, [0, 1, 1, 1]),
        (WIRE.replace('"end")', '"edn")'), [1, 1, 1, 2]),
        (WIRE.replace("[send,", "[sned,"), [2, 2, 2, 2]),
        ("def (", [2, 2, 2, 2]),
        ("", [2, 2, 2, 2]),
        (None, [2, 2, 2, 2]),
    ],
    ids=["sound", "broken proof", "failed check", "misspelt claim", "syntax error", "no workflow", "no project"],
)
def test_exit_codes(run, flow, codes):
    for command, code in zip(("check", "verify", "export", "compile"), codes, strict=True):
        plain, as_json = run(flow, command), run(flow, command, "--json")
        assert (plain.exit_code, as_json.exit_code) == (code, code), command
        assert isinstance(json.loads(as_json.stdout), dict)
        assert ("proven" in plain.output) == (command == "verify" and code == 0)


def test_check_lists_problems_as_json(run):
    (problem,) = json.loads(run('a = Agent("A", tools=["fnd"])', "check", "--json").stdout)["problems"]
    message = "stage 'a' lists unknown tool 'fnd'"
    assert problem == {
        "code": "SW013",
        "file": "state_machines/flow.py",
        "line": 2,
        "message": message,
        "fix": "did you mean 'find'?",
    }


def test_verify_shows_a_counterexample_for_each_target(run):
    assert "counterexample: gate -[on_error]-> pay, which lists send" in run(BROKEN, "verify").stdout
    shared = {
        "claim": "gate:pay -> [send, pay]",
        "holds": False,
        "counterexample": ["gate", "pay"],
        "edges": ["on_error"],
    }
    assert json.loads(run(BROKEN, "verify", "--json").stdout) == {
        "warnings": [],
        "proofs": [{**shared, "target": target, "workflow": "wire"} for target in ("send", "pay")],
    }


def test_verify_with_no_claims_says_so(run):
    output = run(UNCLAIMED, "verify").output
    assert "no claims" in output and "proven" not in output.lower()


@pytest.mark.parametrize(
    ("claim", "code"),
    [("gate -> [send]", 0), ("gate -> [end]", 1), ("gaet -> [send]", 2), ("gate -> [send, x]", 2), ("gate", 2)],
)
def test_claims_from_the_command_line(run, claim, code):
    result = run(UNCLAIMED + '    other = Agent("O")', "verify", "--dominates", claim)
    assert (result.exit_code, "proven" in result.output) == (code, code == 0)


def test_a_claim_from_the_command_line_names_the_workflows_that_it_leaves_out(run):
    flow = UNCLAIMED + '    other = Agent("O", tools=["send"])'
    assert "workflow 'other' also lists send" in run(flow, "verify", "--dominates", "gate -> [send]").stdout
    assert run(flow, "verify", "--dominates", "gate -> [send]", "--workflow", "other").exit_code == 2


def test_the_export_carries_a_hash_that_can_be_recomputed(run):
    (exported,) = json.loads(run(WIRE, "export", "state_machines/flow.py").stdout)["workflows"]
    assert hashlib.sha256(rfc8785.dumps(exported["graph"])).hexdigest() == exported["definition"]
    assert exported["definition"] == json.loads(run(WIRE, "compile", "--json").stdout)["workflows"]["wire"]
    assert exported["tools_by_stage"] == {"gate": ["check"], "pay": ["send"], "end": []}
    assert exported["guards"] == {"pay": ["verified"]}
    assert {"from": "gate", "to": "end", "kind": "on_error"} in exported["edges"]
    assert [each["holds"] for each in exported["proofs"]] == [True, True]


def test_mermaid_marks_gates_fallbacks_and_the_counterexample(run):
    lines = [line.strip() for line in run(BROKEN, "export", "--format", "mermaid").stdout.splitlines()]
    assert [line for line in lines if not line.startswith("%%")] == [
        "flowchart TD",
        "start((start))",
        's0{{"gate<br/>tools: check"}}',
        's1["pay<br/>tools: send<br/>requires: verified"]',
        's2["end"]',
        "completed([completed])",
        "start --> s0",
        "s0 -.->|on_error| s1",
        "s0 --> s2",
        "s0 --> s1",
        "s1 --> completed",
        "s2 --> completed",
        "linkStyle 1 stroke:#d00,stroke-width:3px",
    ]


def test_compile_check_compares_and_writes_nothing(run, tmp_path):
    noisy = WIRE + '    print("hello")'
    assert json.loads(run(noisy, "compile", "--check", "--json").stdout)["stale"] == [
        f"state_machines/wire{kind}.asl.json" for kind in ("", ".express")
    ]
    assert [
        run(noisy, *command.split()).exit_code for command in ("compile --check", "compile", "compile --check")
    ] == [1, 0, 0]


def test_the_static_commands_run_no_code_and_load_nothing_heavy(tmp_path):
    mark = "open('marker', 'w').close()\n"
    files = {"functions/tools/t.py": mark, "functions/shared/x.py": mark, "state_machines/__init__.py": HEADER + mark}
    write(tmp_path, WIRE + f"    import functions.shared.x\n    {mark}", files)
    script = """
import sys
from stepward_infra.cli import static
static.check(), static.verify(), static.export()
assert not {"boto3", "botocore", "moto", "aws_cdk", "pydantic"} & sys.modules.keys()
"""
    outputs = [
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
            capture_output=True,
        ).stdout
        for seed in "12"
    ]
    assert b"proven" in outputs[0] and outputs[0] == outputs[1]
    assert not (tmp_path / "marker").exists()
