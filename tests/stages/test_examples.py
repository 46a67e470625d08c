import pytest

from stepward_infra.compiler.project import read_graphs
from stepward_infra.compiler.prove.on_graph import prove
from stepward_infra.local.cloud import LocalCloud
from support.projects import REPO

EXAMPLES = REPO / "examples"


@pytest.mark.parametrize(
    ("example", "scenario", "status", "path", "tools"),
    [
        ("..", "refund.yaml", "completed", ["support"], ["find_order", "issue_refund"]),
        ("..", "large_refund.json", "completed", ["support"], ["issue_refund"]),
        (
            "wire_transfer",
            "sepa.yaml",
            "completed",
            ["screen", "step_up", "choose_rail", "sepa"],
            ["screen_payee", "check_code", "send_sepa"],
        ),
        (
            "wire_transfer",
            "wrong_codes.yaml",
            "rejected",
            ["screen", *["step_up"] * 4, "manual_review"],
            ["screen_payee", *["check_code"] * 3],
        ),
        ("helpdesk", "overcharge.yaml", "completed", ["triage", "billing"], ["find_invoice", "credit_account"]),
        ("review", "accepted.yaml", "completed", ["read", "decide"], ["read_contract"] * 2),
    ],
)
def test_example(example, scenario, status, path, tools):
    with LocalCloud(EXAMPLES / example, timeout=120) as cloud:
        run = cloud.run(EXAMPLES / example / "events/scenarios" / scenario)
        assert (run.status, run.path, [name for _, name, _ in cloud.world.calls]) == (status, path, tools)


def test_the_broken_wire_transfer_shows_its_counterexample():
    root = EXAMPLES / "wire_transfer"
    (graph,) = read_graphs(root, root / "broken/wire.py")
    broken = [verdict.to_json() for verdict in prove(graph) if not verdict.holds]
    assert [(each["target"], each["counterexample"]) for each in broken] == [
        ("send_swift", ["screen", "step_up", "swift"])
    ]
