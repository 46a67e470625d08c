"""The examples, from their own scenarios."""

import runpy
from decimal import Decimal

import pytest

from stepward import ToolError
from stepward_infra.compiler.build import compile_project
from stepward_infra.local.cloud import LocalCloud
from support.projects import REPO, statuses


def example(name):
    return LocalCloud(REPO / "examples" / name, timeout=120)


def test_motor_claim():
    with example("motor_claim") as cloud:
        run = cloud.run(cloud.root / "events/scenarios/claim.yaml")
        assert (run.status, run.path) == ("completed", ["intake", "handbook", "intake", "register"])
        assert (run.slots["incident_date"], len(run.model_requests)) == ("2024-04-03", 1)
        (call,) = cloud.calls("open_claim")
        assert (call["place"], call["estimate"]) == ("Mill Lane, Leeds", Decimal("1200.50"))
        assert (call["iban"], run.slots["iban"][:12]) == ("GB82WEST12345698765432", "<VAULT:IBAN_")
        breach = cloud.run(cloud.root / "events/scenarios/breach.yaml")
        assert (breach.status, breach.path, breach.tool_results) == ("rejected", ["intake", "referral"], [])
        everyday = cloud.run(cloud.root / "events/scenarios/everyday.yaml")
        assert (everyday.status, everyday.path, everyday.model_requests) == ("completed", run.path, [])
        assert everyday.slots["use"] == "private"
        assert cloud.calls("open_claim")[1] == call | {"estimate": 1200}


def test_refund():
    with example("refund") as cloud:
        run = cloud.run(cloud.root / "events/scenarios/refund.yaml")
        assert (run.status, run.path) == ("completed", ["intake", "faq", "intake", "verify_identity", "resolve"])
        assert cloud.calls("issue_refund") == [
            {"order_id": "A-1001", "amount": Decimal("49.99"), "card": "4" + "1" * 15}
        ]
        assert "482913" not in str(run.messages) + str(run.model_requests)
        assert "one_refund" in cloud.run(cloud.root / "events/scenarios/refund.yaml").error["message"]
        wrong = cloud.run(cloud.root / "events/scenarios/wrong_code.yaml")
        assert (wrong.status, wrong.stage, wrong.model_requests) == ("rejected", "handoff", [])


def test_an_endless_loop_ends_as_a_tool_error():
    with example("sandbox") as cloud:
        run = cloud.run(cloud.root / "events/scenarios/endless_loop.yaml")
    assert (run.status, statuses(run)) == ("completed", ["error", "ok"])
    assert "ran out of fuel" in run.tool_results[0]["data"]["error"]
    assert run.tool_results[1]["data"] == 500500


MAIN = '(func $main (export "main") (result i64) {})'


@pytest.fixture(scope="module")
def run_wasm():
    return runpy.run_path(str(REPO / "examples/sandbox/functions/tools/wasm.py"))["run_wasm"]


@pytest.mark.parametrize(
    ("module", "problem"),
    [
        ("(memory 1000)" + MAIN.format("(i64.const 1)"), "memory"),
        ("(table 1000000 funcref)" + MAIN.format("(i64.const 1)"), "table"),
        ('(import "wasi_snapshot_preview1" "fd_write" (func))', "import nothing"),
        (MAIN.format("(call $main)"), "stack"),
        ("(func $loop (loop $l (br $l))) (start $loop)", "fuel"),
        ('(func (export "main") (result f32) (f32.const 1))', "must export"),
        ("print(1)", "failed"),
    ],
)
def test_the_sandbox_has_limits(run_wasm, module, problem):
    with pytest.raises(ToolError, match=problem):
        run_wasm(f"(module {module})")


def test_memory_cannot_grow_past_the_limit(run_wasm):
    grow = "(module (memory 1)" + MAIN.format("(i64.extend_i32_s (memory.grow (i32.const {})))") + ")"
    assert (run_wasm(grow.format(100)), run_wasm(grow.format(300))) == (1, -1)


@pytest.mark.parametrize("name", ["motor_claim", "refund", "sandbox"])
def test_the_committed_machines_are_current(name):
    assert compile_project(REPO / "examples" / name).stale() == []
