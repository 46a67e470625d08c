"""What an operator may do with the keys that invariants hold across runs: list them, and free one."""

import json
from functools import partial
from itertools import islice

from stepward import ledger, trace
from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.engine import operators
from stepward.errors import BadInput, Conflict, NotFound
from stepward.journal.facts import KeyFreed
from stepward.journal.fold import Draft
from stepward.storage.aws import Aws
from stepward.storage.reservations import Key
from stepward.storage.runs import Runs
from stepward.values.plain import decimal_text
from stepward.vault.detectors import DEFAULTS, Scanner
from stepward.views import responses
from stepward.views.sizes import fitting


class Keys:
    def __init__(self, aws: Aws, runs: Runs) -> None:
        self._service, self._runs = aws.settings.service, runs

    def listed(self, caller: Caller, invariant: str, cursor: str, limit: int) -> responses.Keys:
        """A page may be short, or empty, and still have a next."""
        caller.require("operator")
        page = list(islice(self._runs.reservations.listed(invariant, caller.tenant, cursor, limit), limit))
        held = [_view(invariant, key) for key in page if key.own or "freed" in key.item]
        if len(shown := list(fitting(held))) < len(held):
            return {"keys": shown, "next": shown[-1]["key_id"]}
        return {"keys": shown, "next": page[-1].item["call_id"] if len(page) == limit else None}

    def free(self, caller: Caller, invariant: str, key_id: str, body: bodies.Free) -> responses.Key:
        """The ledger of each run that holds the key says who freed it, before it is free."""
        caller.require("operator")
        key = self._runs.reservations.find(invariant, caller.tenant, key_id)
        if key is None or not key.own:
            raise NotFound("not_found", f"{invariant} holds no key {key_id}: list its keys to see their ids")
        if key.item["scope"] != "once":
            raise BadInput("not_freeable", f"{invariant} is a Limit: only a key of a OncePer can be freed")
        holders = [each for each in _holders(key) if each["run_id"] and self._runs.journal.load(each["run_id"]).exists]
        for holder in holders:
            operators.require_finished(self._runs.journal.load(holder["run_id"]), holder["call_id"])
        detectors = [self._runs.manifest(self._runs.journal.load(each["run_id"])).detectors for each in holders]
        reason = Scanner([*DEFAULTS, *(spec for specs in detectors for spec in specs)]).redacted(body.reason)
        for holder in holders:
            fact = KeyFreed(type="key_freed", invariant=invariant, key=key_id, call_id=holder["call_id"], reason=reason)
            self._runs.journal.transact(holder["run_id"], partial(_record, fact), kind="free", actor=caller.actor)
        if not (freed := self._runs.reservations.free(invariant, key, caller.principal, reason)):
            raise Conflict("key_changed", "this key has just been taken or given back: look at it again")
        trace.log(self._service, "key_freed", "", invariant=invariant, key=key_id)
        return _view(invariant, freed)


def _record(fact: KeyFreed, draft: Draft) -> None:
    draft.add(fact)


def _holders(key: Key) -> list[responses.Holder]:
    """One whose run was deleted is only a hash."""
    held = key.own.items() if key.item["scope"] == "once" else ()
    found = (((holder if "/" in holder else "").partition("/"), at) for holder, (at, _) in held)
    return [{"run_id": run_id, "call_id": call_id, "at": ledger.timestamp(at)} for (run_id, _, call_id), at in found]


def _view(invariant: str, key: Key) -> responses.Key:
    view: responses.Key = {
        "invariant": invariant,
        "key_id": key.item["call_id"],
        "per": json.loads(key.item.get("per", "{}")),
        "used": decimal_text(key.used),
        "holders": _holders(key),
        "freed": json.loads(key.item.get("freed", "null")),
    }
    return view if "per" in key.item else {**view, "hashed": True}
