"""The fold: from records, through their facts, to a run's state."""

import json
from collections.abc import Mapping
from typing import Any

from stepward import ledger
from stepward.errors import FormatError
from stepward.formats import dumps
from stepward.journal.facts import Fact
from stepward.journal.reducers import REDUCERS
from stepward.journal.reducers.shared import steered
from stepward.journal.state import Lane, Run
from stepward.limits import WINDOW

#: Facts that a run's JSON shows, and the array that each goes in.
_SHOWN = {
    "message": "messages",
    "said": "messages",
    "answered": "messages",
    "tool_result": "tool_results",
    "outcome_unknown": "tool_results",
}


def shown_in(fact: Fact) -> str | None:
    """What a model says beside its calls is shown too, unless it is in a branch, whose answer is not shown either."""
    if fact["type"] == "model_response":
        return "remarks" if fact["calls"] and fact["text"].strip() and not fact.get("branch") else None
    return _SHOWN.get(fact["type"])


def apply(run: Run, fact: Fact) -> None:
    """Fold in one fact of the record numbered `run.seq`."""
    reducer = REDUCERS.get(fact["type"])
    if reducer is None:
        raise FormatError(f"record {run.seq} holds a {fact['type']!r} fact, which this release does not know: upgrade")
    for inherited in fact["facts"] if fact["type"] == "inherited" else ():
        apply(run, inherited)
    reducer(run, run.lanes.get(fact.get("branch", "")) or Lane(""), fact)
    if (array := shown_in(fact)) and run.seq not in (seqs := run.shown.get(array, []))[-1:]:
        run.shown[array] = [*seqs[1 - WINDOW :], run.seq]


def fold(run: Run, record: Mapping[str, Any]) -> None:
    """Verify the next record, and fold it in."""
    ledger.check_link(record, run.run_id, run.seq + 1, run.head)
    run.seq, run.head = record["seq"], record["hash"]
    for fact in ledger.facts_of(record):
        apply(run, fact)
    if record["type"] in ("fork", "edit", "goto"):  # in a stored ledger, the facts themselves may not say who
        steered(run, record["actor"])


class Draft:
    """The next record. Each fact takes effect as it is added, so a decision sees its own earlier facts."""

    def __init__(self, run: Run, now: float) -> None:
        self.run = run
        self.now = round(now, 3)
        self.seq = run.seq + 1
        self.texts: list[str] = []
        self.facts: list[Fact] = []

    def add(self, fact: Fact, branch: str = "") -> None:
        self.texts.append(dumps({"type": fact["type"], "branch": branch, **fact} if branch else fact))
        self.facts.append(json.loads(self.texts[-1]))
        self.run.seq = self.seq
        apply(self.run, json.loads(self.texts[-1]))  # the fold gets its own copy of what a later reader will
