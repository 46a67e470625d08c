"""Starting runs from what AWS delivers: the events of `kit.target`, and the SQS batches of `kit.consume`.

Only those who may invoke the function can send one. Both services deliver at least once, so each start has a key.
"""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from stepward import limits, trace
from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.api.resolver import json_object
from stepward.api.starts import Starts
from stepward.api.steering import Steering
from stepward.errors import BadInput, NotFound, Refusal
from stepward.formats import Json, dumps
from stepward.tenants import TENANT_RULE, is_tenant
from stepward.values.paths import values_at

#: As operators they see every run, so a delivery is a duplicate whoever started its run.
_RIGHTS = frozenset({"start", "context", "operator"})
_EVENTBRIDGE, _SQS = Caller("events.amazonaws.com", _RIGHTS), Caller("sqs.amazonaws.com", _RIGHTS)
#: No message is begun after this: if the Lambda timed out, the whole batch would come again.
_BATCH_SECONDS = limits.LAMBDA_TIMEOUTS["api"] - 9


class Events:
    def __init__(self, steering: Steering) -> None:
        self._starts, self._settings, self._now = Starts(steering), steering.aws.settings, steering.aws.now

    def start(self, start: Json) -> Json:
        """One that is refused raises, so that Lambda counts it as failed."""
        workflow = start["workflow"]
        try:
            fields: Json = {name: start[name] for name in ("message", "context", "files") if name in start}
            fields |= {"key": _key_text(start["business_key"])} if "business_key" in start else {}
            key = f"{workflow} {start['key']}" if start.get("key") else None
            return {"run_id": self._starts.start(_within(_EVENTBRIDGE, start), _body(workflow, **fields), key).run_id}
        except Refusal as refusal:
            self._log("event_refused", workflow=workflow, event_id=start.get("key"), code=refusal.code)
            raise

    def consume(self, records: list[Json]) -> Json:
        """In a FIFO queue, a message that fails holds back the later ones of its group."""
        failed, held, stop_at = list[str](), set[str](), self._now() + _BATCH_SECONDS
        for record in records:
            group = record["attributes"]["MessageGroupId"] if record["eventSourceARN"].endswith(".fifo") else None
            if group in held or self._now() > stop_at or not self._took(record):
                failed.append(record["messageId"])
                held |= set() if group is None else {group}
        return {"batchItemFailures": [{"itemIdentifier": message_id} for message_id in failed]}

    def _took(self, record: Json) -> bool:
        where = {"queue": record["eventSourceARN"], "message_id": record["messageId"]}
        try:
            body, queue = self._read(record), self._settings.queues[record["eventSourceARN"]]
            run = self._starts.start(_within(_SQS, queue), body, f"{body.workflow} {record['messageId']}")
        except Refusal as refusal:  # its message may quote the body
            self._log("message_refused", **where, code=refusal.code)
        except Exception as error:
            trace.log_exception(self._settings.service, "message_failed", "", error)
        else:
            self._log("message_taken", run.run_id, **where)
            return True
        return False

    def _read(self, record: Json) -> bodies.Start:
        queue = self._settings.queues.get(record["eventSourceARN"])
        if queue is None:
            raise NotFound("unknown_queue", "no workflow consumes this queue")
        data = json_object(record["body"])
        fields: Json = {}
        if queue.get("key"):
            found = values_at(data, queue["key"])
            fields["key"] = _key_text(found[0] if len(found) == 1 else None)
        fields |= {name: value for name in ("message", "files") if (value := data.pop(name, None)) is not None}
        return _body(queue["workflow"], context=data, **fields)

    def _log(self, event: str, run_id: str = "", **fields: Any) -> None:
        trace.log(self._settings.service, event, run_id, **fields)


def _within(service: Caller, source: Json) -> Caller:
    """A tenant that is asked for and missing is refused: the run would be outside its tenant's sight and limits."""
    if "tenant" in source and not is_tenant(source["tenant"]):
        raise BadInput("invalid_tenant", f"the tenant must be {TENANT_RULE}")
    return replace(service, tenant=source.get("tenant", ""))


def _key_text(value: object) -> str:
    """A key that is missing is refused: a run without it could be the second."""
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise BadInput("invalid_key", "the business key must be one string or whole number")
    return str(value)


def _body(workflow: str, message: object = None, **fields: Any) -> bodies.Start:
    text = message if isinstance(message, str | None) else dumps(message)
    try:
        return bodies.Start.model_validate({"workflow": workflow, "message": text, **fields})
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]  # one of ours, never the sender's
        raise BadInput(f"invalid_{field}", f"{field} is not valid") from None
