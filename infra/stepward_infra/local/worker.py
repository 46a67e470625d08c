"""A runbook's worker, as a scenario or a test plays it. It runs no command: each report is scripted."""

from stepward.client import Client
from stepward.formats import View
from stepward_infra.local.scenario import Move, Report


def act(client: Client, run: View, moves: list[Move], reports: list[Report]) -> bool:
    """Take the worker's next step, from the front of a list. Returns False if the script has none."""
    run_id, awaited = run["run_id"], run["node"]["awaiting"]
    if awaited and awaited["confirm"]:
        client.report(run_id, awaited["ask"], passed=True)
    elif awaited and reports:
        report = reports.pop(0)
        client.report(run_id, awaited["ask"], passed=report.result == "pass", detail=report.detail)
    elif not awaited and moves:
        move = moves.pop(0)
        if move.checks:
            client.add_checks(run_id, move.checks, basis=move.basis)
        client.goto(run_id, move.to, note=move.note, confirm=True)
    else:
        return False
    return True
