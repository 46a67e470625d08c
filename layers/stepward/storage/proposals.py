"""Proposals: all that a model or a stage body can write. Each is one item beside the grants, for policy to read.

The partition key starts with "@" and the worker's name, which is what IAM tests. No tool's name has an "@".
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast

from botocore.exceptions import ClientError

from stepward import limits
from stepward.engine.dispatch import Outcomes
from stepward.engine.intake import fits
from stepward.engine.kind import Worker
from stepward.errors import FormatError, InvalidValue
from stepward.formats import Json, dumps, upcast
from stepward.journal.state import Lane, Run
from stepward.storage.aws import MISSING, Aws, Table, error_code
from stepward.storage.grants import Grants, grant_key
from stepward.storage.vault import is_depositable
from stepward.values.plain import simpler, walk


class Proposal(TypedDict):
    fact: Any
    #: When the worker began.
    at: float
    #: New personal data in a stage's fact, on its way to the vault.
    ciphertexts: NotRequired[dict[str, str]]


@dataclass(frozen=True)
class Left:
    """What the Lambdas on a lane's route have stored so far."""

    #: Of the calls whose tools have finished.
    outcomes: Outcomes
    #: The worker's item, unchecked.
    item: Json | None


def owner(worker: Worker) -> str:
    """How each partition key that the worker may write begins."""
    return f"@{worker}"


def folder(worker: Worker, run_id: str) -> str:
    return f"proposals/{worker}/{run_id}"


def _key(worker: Worker, run: Run, lane: Lane) -> Json:
    return {"pk": f"{owner(worker)}#{run.run_id}", "call_id": f"{run.epoch}#{lane.branch}#{lane.step}"}


class Proposals:
    def __init__(self, aws: Aws) -> None:
        self._aws, self._grants = aws, Grants(aws)
        self._table = Table(aws, aws.settings.grants_table, None)

    def leave(self, worker: Worker, run: Run, lane: Lane, proposal: Proposal) -> None:
        """If absent only: of two copies of a Task, the first is heard."""
        stored = self._aws.spill("proposal", dumps(proposal), folder(worker, run.run_id))
        self._table.put(_key(worker, run, lane) | stored, "attribute_not_exists(pk)")

    def look(self, worker: Worker, run: Run, lane: Lane) -> Left:
        """One request for the worker's item and the lane's grants. It changes nothing."""
        key = _key(worker, run, lane)
        grants = [grant_key(call["name"], run.run_id, call["id"]) for call in lane.calls_in("dispatched")]
        found = {item["call_id"]: item for item in self._table.get_many([key, *grants])}
        item = found.pop(key["call_id"], None)
        done = (grant for each in found.values() if (grant := upcast("grant", each))["phase"] == "done")
        return Left({grant["call_id"]: self._grants.outcome(grant) for grant in done}, item)

    def returned(self, run: Run, lane: Lane) -> set[str]:
        """The ids of the lane's dispatched calls whose tools have finished. No large result is read."""
        grants = [grant_key(call["name"], run.run_id, call["id"]) for call in lane.calls_in("dispatched")]
        return {grant["call_id"] for grant in self._table.get_many(grants) if grant["phase"] == "done"}

    def read(self, worker: Worker, run_id: str, item: Json) -> Proposal:
        """All but its `fact` is checked. Raises `InvalidValue` for whatever is the worker's doing."""
        try:
            text = self._text(folder(worker, run_id), upcast("proposal", item))
            data = walk(json.loads(text), simpler, depth=-limits.NESTING)  # values nest inside our own shapes
        except (FormatError, InvalidValue, ValueError, TypeError, RecursionError):
            data = None
        if not fits(data, Proposal):
            raise InvalidValue("it cannot be read")
        proposal = cast(Proposal, data)
        ciphertexts: Mapping[str, str] = proposal.get("ciphertexts", {})
        if ciphertexts and not (worker == "stage" and is_depositable(ciphertexts)):
            raise InvalidValue("it holds values that the vault cannot take")
        return proposal

    def _text(self, prefix: str, item: Json) -> Any:
        """Policy can read objects that the worker cannot, so it fetches none but the worker's own."""
        if "proposal" not in item and not re.fullmatch(f"{prefix}/[0-9a-f]{{64}}", item.get("proposal_key", "")):
            raise FormatError("the proposal is kept elsewhere")
        try:
            return self._aws.unspill("proposal", item, most=limits.PROPOSAL_BYTES)
        except ClientError as error:
            if error_code(error) not in MISSING:
                raise
            raise FormatError("the proposal's object is missing") from None
