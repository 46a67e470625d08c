import json
import random
import re

import pytest

from stepward import formats, ledger
from stepward.errors import FormatError
from stepward.journal import state as run_module
from stepward.storage import journal
from stepward.storage.journal import Journal
from stepward_infra.local.recording import stored_items
from support.projects import REPO, call, refused, script

PROJECT = {"flow": 'agent = Agent(instructions="Help.", tools=["look", "refund"])'}
VECTORS = REPO.parent / "shared/data/jcs"
LONG = script(*[call("look")] * 10, call("refund", amount=1), "Done.", tools={"look": {"returns": "é" * 20_000}})


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_the_canonical_form_reproduces_the_rfc_8785_vectors(name):
    if not VECTORS.is_dir():
        pytest.skip("the RFC 8785 vectors are not beside this checkout, in ../shared/data/jcs")
    assert (
        ledger.canonical(json.loads((VECTORS / f"input/{name}.json").read_bytes()))
        == (VECTORS / f"output/{name}.json").read_bytes()
    )


def test_the_verifier_in_the_manual_accepts_a_real_ledger_and_refuses_an_edited_one(shared):
    code = re.search(r"```python\n(.*?)```", (REPO / "docs/ledger.md").read_text(), re.DOTALL)[1]
    exec(code, names := {})
    run = shared.run(LONG)
    lines = [json.dumps(record) for record in run.ledger]
    assert names["verify"](lines) == run.ledger_head
    with pytest.raises(ValueError, match="record 0"):
        names["verify"]([lines[0].replace("Hello", "Jello"), *lines[1:]])


def test_the_manual_lists_every_fact():
    from stepward.journal.reducers import REDUCERS

    manual = (REPO / "docs/ledger.md").read_text()
    assert [name for name in REDUCERS if f"`{name}`" not in manual] == []


def test_any_change_is_found_at_its_record(shared):
    records, rng = shared.run(LONG).ledger, random.Random(0)
    for _ in range(200):
        seq = rng.randrange(len(records) - 1)
        name = rng.choice(list(records[seq]))
        value = records[seq][name]
        edited = {**records[seq], name: value + "x" if isinstance(value, str) else rng.choice([value + 7, None, 2**60])}
        for damaged in ([edited], [], [records[seq + 1], records[seq]]):
            good = []
            with pytest.raises(FormatError):
                good.extend(ledger.verified([*records[:seq], *damaged, *records[seq + 1 :]]))
            assert len(good) == seq


def test_every_stored_item_has_a_version(shared):
    shared.run({**LONG, "message": "Card 4111 1111 1111 1111"})
    items = [item for item in stored_items(shared) if "table" in item]
    assert ({item["table"] for item in items}, {item["v"] for item in items}) == (
        {"journal", "grants", "index", "vault"},
        {1},
    )


@pytest.mark.parametrize(
    ("seq", "attribute", "value", "message"),
    [
        (21, "actor", {"S": "x"}, "record 21"),
        (20, "fold", {"B": b"forged"}, "snapshot"),
        (21, "v", {"N": "2"}, "format 2"),
    ],
)
def test_a_damaged_or_newer_journal_is_refused_and_nothing_runs(shared, seq, attribute, value, message):
    run = shared.run(LONG)
    key = {"run_id": {"S": run.run_id}, "seq": {"N": str(seq)}}
    shared.aws.client("dynamodb").update_item(
        TableName=shared.aws.settings.journal_table,
        Key=key,
        AttributeUpdates={attribute: {"Value": value, "Action": "PUT"}},
    )
    shared.cool()
    with refused(409, "unreadable", message):
        shared.client().approve(run.pending_approvals[0]["approval_id"])
    assert shared.calls("refund") == []


def test_a_later_release_reads_through_upcasters_without_touching_hashed_bytes(shared, monkeypatch):
    run = shared.run(LONG)
    before = run.ledger

    def shout(record):
        return {**record, "body": record["body"].replace("Hello", "HELLO")}

    for module in (formats, journal):
        monkeypatch.setattr(module, "FORMAT", 3)
    monkeypatch.setitem(formats.UPCASTERS, ("record", 2), shout)
    later = Journal(shared.aws).load(run.run_id)
    assert (later.message, later.head) == ("HELLO", run.ledger_head)
    assert list(Journal(shared.aws).records(run.run_id)) == before


def test_a_snapshot_of_another_shape_is_passed_over(shared, monkeypatch):
    run_id = shared.run(LONG).run_id
    from_snapshot = Journal(shared.aws).load(run_id)
    monkeypatch.setattr(journal, "SHAPE", run_module.SHAPE + 1)
    monkeypatch.delattr(run_module.Run, "from_json")
    assert Journal(shared.aws).load(run_id) == from_snapshot
