"""What each released format stored must open whole, and go on. Never edit or regenerate those files."""

from decimal import Decimal
from pathlib import Path

import pytest

from stepward.formats import FORMAT
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.recording import stored_items
from support.stored_runs import CARD, restore


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request):
    folder = Path(__file__).parent / f"format{request.param}"
    with LocalCloud(folder / "project", timeout=120) as cloud:
        yield cloud, restore(cloud, folder / "stored.json")


def known_then(now, then):
    """Without the fields that later releases have added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: known_then(now[name], then[name]) for name in then}
    if isinstance(now, list) and isinstance(then, list):
        return [known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_every_run_opens_as_it_was_shown(stored):
    cloud, views = stored
    assert {each["run_id"] for each in cloud.client().runs()} == {view["run_id"] for view in views.values()}
    for view in views.values():
        run = cloud.attach(view["run_id"])
        assert known_then(run.view, view) == view
        assert run.ledger[-1]["hash"] == view["ledger_head"]
        assert cloud.client().get(run.run_id, at=run.seq) == run.view  # folded from the start, with no snapshot


def test_every_run_goes_on_to_its_end(stored):
    cloud, views = stored
    cloud.advance(400 * 24 * 3600)  # past the capture's clock, which had jumped
    cloud.sweep()  # the executions were not kept
    runs = {name: cloud.attach(view["run_id"]) for name, view in views.items()}
    assert runs["agent"].resume().approve().result == "Paid."
    assert runs["unknown"].resolve(True).resume().result == "Paid."
    assert runs["staged"].resume().send(CARD).approve().result == {"paid": "12.50"}
    assert runs["book"].resume().goto("done").approve().status == "completed"
    assert cloud.calls("pay") == [{"amount": 5, "card": CARD}, {"amount": Decimal("12.50"), "card": CARD}]
    assert cloud.calls("look") == []


def test_every_run_can_be_deleted(stored):
    cloud, views = stored
    cloud.advance(400 * 24 * 3600)
    cloud.sweep()
    (kept,) = cloud.client().delete_principal("user", "asked")["left"]
    assert (kept["run_id"], kept["code"]) == (views["unknown"]["run_id"], "outcome_unknown")
    cloud.attach(kept["run_id"]).resolve(True)
    assert cloud.client().delete_principal("user", "asked")["left"] == []
    left = [item for item in stored_items(cloud) if any(view["run_id"] in str(item) for view in views.values())]
    # Nothing leads from a run to the approval links of the first release, which expire.
    assert {item.get("type") for item in left if not item.get("pk", "").startswith("callback#")} == {"deleted"}
