"""The response cache: a model's answer, kept in the grants table for the caller who got it."""

import json
from dataclasses import asdict

from botocore.exceptions import BotoCoreError, ClientError

from stepward import trace
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.journal.state import Run
from stepward.ledger import sha256
from stepward.models.protocol import ModelRequest, ModelResponse, ToolCall
from stepward.storage.aws import INLINE_BYTES, Aws, Table
from stepward.storage.proposals import owner
from stepward.values.jsontext import json_in, read_json
from stepward.values.plain import plain

_ENTRY = "cache#"


class ResponseCache:
    """The entry for one request. A cache that cannot be reached is a miss, never a failed step."""

    def __init__(self, aws: Aws, run: Run, model: str, request: ModelRequest) -> None:
        self._aws, self._run_id = aws, run.run_id
        # Not in the index table, where any item can put itself in the lists of runs.
        self._table = Table(aws, aws.settings.grants_table, "response")
        self._wants_json = request.output_schema is not None
        # The Lambda's version stands for the model's id and settings, which only a deploy can change.
        scope = [run.principal, run.via, run.workflow, request.stage, model, run.versions.get("model"), run.tenant]
        asked = dumps([scope, _content(request)])
        name = _ENTRY + sha256(asked)
        self._note = {"pk": f"{owner('model')}#{run.run_id}", "call_id": name}
        # A token belongs to one run, and its answer must not outlive that run's erasure.
        self._key = None if "<VAULT:" in asked else _entry(name)

    def get(self) -> ModelResponse | None:
        try:
            item = self._table.get(**self._key) if self._key else None
        except (BotoCoreError, ClientError) as error:
            trace.log_exception(self._aws.settings.service, "cache_failed", self._run_id, error)
            return None
        if item is None or item["expires"] <= self._aws.now():  # DynamoDB may take days to delete it
            return None
        kept = json.loads(item["response"])
        calls = tuple(ToolCall(*call) for call in kept["calls"])
        return ModelResponse(kept["text"], calls, extra=kept["extra"], answered_by=kept.get("by", ""))

    def put(self, response: ModelResponse, seconds: int) -> None:
        if not self._key or response.stop != "end" or not (response.calls or self._is_answer(response.text or "")):
            return
        try:
            calls = [[call.name, call.args] for call in response.calls]
            text = dumps(
                plain({"text": response.text, "calls": calls, "extra": response.extra, "by": response.answered_by})
            )
            if len(text.encode()) <= INLINE_BYTES:
                self._table.put(self._note)  # first, so that no entry is out of a deletion's reach
                self._table.put({**self._key, "response": text, "expires": int(self._aws.now() + seconds)})
        except (BotoCoreError, ClientError, InvalidValue) as error:
            trace.log_exception(self._aws.settings.service, "cache_failed", self._run_id, error)

    def _is_answer(self, text: str) -> bool:
        if not self._wants_json:
            return bool(text.strip())
        try:
            read_json(json_in(text), numbers="written")
        except (ValueError, InvalidValue):
            return False
        return True


def entry_noted_by(item: Json) -> Json | None:
    """Among a run's proposals is a note of each entry that it has made."""
    return _entry(item["call_id"]) if item["call_id"].startswith(_ENTRY) else None


def _entry(name: str) -> Json:
    return {"pk": f"{owner('model')}#{name}", "call_id": "-"}


def _content(request: ModelRequest) -> Json:
    """All that the model is sent, but for call ids: those differ between runs, and results follow calls in order."""
    messages = [
        [
            message.role,
            message.text,
            [[call.name, call.args] for call in message.calls],
            [[result.text, result.is_error] for result in message.results],
            {**message.extra, "ids": None} if isinstance(message.extra, dict) else message.extra,
            *(file.sha256 for file in message.files),
        ]
        for message in request.messages
    ]
    tools = [asdict(tool) for tool in request.tools]
    return {"system": request.system, "messages": messages, "tools": tools, "schema": request.output_schema}
