"""What each fact does to a run. Stored journals are read by these, so a meaning never changes.

Each reducer matches on one group of facts and ends in `assert_never`, so mypy fails on a fact that is left out.
"""

from collections.abc import Callable
from typing import Any

from stepward.journal import facts
from stepward.journal.reducers import batches, checks, lifecycle, stages, turns
from stepward.journal.state import Lane, Run

_GROUPS: dict[object, Callable[[Run, Lane, Any], None]] = {
    facts.RunFact: lifecycle.of_run,
    facts.OperatorFact: lifecycle.of_operator,
    facts.StageFact: stages.of_stage,
    facts.TurnFact: turns.of_turn,
    facts.CallFact: batches.of_call,
    facts.ResultFact: batches.of_result,
    facts.CheckFact: checks.of_check,
}
REDUCERS = {name: reducer for group, reducer in _GROUPS.items() for name in facts.names_of(group)}
