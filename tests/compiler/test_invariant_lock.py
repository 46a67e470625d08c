"""`invariants.lock`, through `compile` as a user runs it."""

import json

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from stepward_infra.compiler.build import compile_project
from support.sources import write

TOOL = "from stepward import tool\n@tool\ndef pay(vendor: str, invoice: str, amount: int): ..."
ONCE = 'once = OncePer(["vendor", "invoice"], tools=["pay"])'
DAILY = 'daily = Limit(9, of={"pay": "amount"}, per="principal", within=60)'
LINES = ["daily per principal", 'once per ["invoice: text", "vendor: text"]']


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "state_machines" / "invariants.lock"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(policy, *options):
        files = {"functions/tools/pay.py": TOOL, "functions/policy.py": f"from stepward import *\n{policy}"}
        write(tmp_path, 'a = Agent("A", tools=["pay"])', files)
        done = CliRunner().invoke(app, ["compile", "--json", *options], catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    return invoke


def entries(lock):
    return [line for line in lock.read_text().splitlines() if not line.startswith("#")]


def test_only_what_outlives_a_run_is_locked(compiled, lock):
    compiled('cap = Limit(1, of=["pay"], within=60)')
    assert not lock.exists()
    code, said = compiled(f"{ONCE}\n{DAILY}", "--check")
    assert (code, said["stale"], lock.exists()) == (1, ["state_machines/invariants.lock"], False)
    assert compiled(f"{ONCE}\n{DAILY}")[1]["changed"] == ["state_machines/invariants.lock"]
    assert entries(lock) == LINES
    assert compiled(f"{ONCE}\n{DAILY}", "--check", "--strict")[0] == 0


@pytest.mark.parametrize(
    ("policy", "warning", "added"),
    [
        ("", "is gone", []),
        (ONCE.replace("once", "single"), 'give it `name="once"`', ['single per ["invoice: text", "vendor: text"]']),
        (ONCE.replace('"vendor", ', ""), 'is now per ["invoice: text"]', ['once per ["invoice: text"]']),
        ('once = Limit(1, of=["pay"])', "is now per run", []),
        ('single = OncePer(["invoice", "vendor"], tools=["pay"], name="once")', None, []),
    ],
    ids=["removed", "renamed", "new key", "new scope", "kept by name"],
)
def test_a_vanished_name_warns_until_its_line_is_deleted(compiled, lock, policy, warning, added):
    compiled(ONCE)
    code, said = compiled(policy, "--strict")
    assert entries(lock) == [LINES[1], *added]
    found = [(w["code"], w["file"], w["line"], warning in w["message"] + w["fix"]) for w in said["warnings"]]
    assert (code, found) == ((1, [("SW115", "state_machines/invariants.lock", 3, True)]) if warning else (0, []))
    if warning:
        lock.write_text("\n".join(added))
        assert compiled(policy, "--check", "--strict")[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_lock_reads_the_same(compiled, lock, encoding):
    compiled(ONCE)
    text = '  once  per ["vendor: text","invoice: text"]  # see [1]\r\n\r\n# ours'
    lock.write_bytes(text.encode(encoding))
    assert compiled(ONCE, "--check", "--strict")[0] == 0
    compiled(f"{ONCE}\n{DAILY}")
    assert lock.read_bytes().decode() == f"{text}\r\ndaily per principal\r\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n<<<<<<< HEAD\na per principal\n=======\n>>>>>>> theirs\n", "there is a merge conflict here"),
        ("\nonce per [vendor]\n", "this line cannot be read"),
    ],
)
def test_a_damaged_lock_stops_compile_but_no_local_run(compiled, lock, tmp_path, text, message):
    compiled(ONCE)
    lock.write_text(text)
    for options in ([], ["--check"]):
        code, said = compiled(ONCE, *options)
        assert (code, [(p["code"], p["line"], p["message"]) for p in said["problems"]]) == (2, [("SW059", 2, message)])
    assert (lock.read_text(), list(compile_project(tmp_path).machines)) == (text, ["a"])


@pytest.mark.parametrize(("kind", "warns"), [("int", True), ("__import__('uuid').UUID", True), ("str | None", False)])
def test_a_key_that_changes_its_type_warns(compiled, monkeypatch, kind, warns):
    compiled(ONCE)
    monkeypatch.setitem(globals(), "TOOL", TOOL.replace("invoice: str", f"invoice: {kind}"))
    assert [each["code"] for each in compiled(ONCE)[1]["warnings"]] == ["SW115"] * warns
