"""The hooks Lambda: tells the user's hooks, and the SNS topic, what one record announced; archives an ended run."""

from collections.abc import Iterator, Sequence

import boto3

from stepward import ledger, trace
from stepward.definition.graph import DAY
from stepward.errors import StepInterrupted
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler, declared, entry_point
from stepward.hooks import APPROVAL_EVENTS, Hook, HookEvent
from stepward.journal.calls import Approval
from stepward.journal.state import PAUSES, Run
from stepward.storage.archive import archive
from stepward.storage.aws import Aws
from stepward.storage.index import Index
from stepward.storage.journal import Journal
from stepward.storage.lists import Lists
from stepward.tools import awaited
from stepward.values.frozen import freeze
from stepward.views.approval import approval_view

_SUBJECTS = dict(zip(APPROVAL_EVENTS, ("Approval needed", "Approval still needed", "Approval escalated"), strict=True))


class HooksHandler(Handler):
    def __init__(self, aws: Aws, extra: Sequence[Hook] = ()) -> None:
        super().__init__(aws)
        self._hooks = [*extra, *declared("functions.hooks", Hook)]
        if aws.settings.topic_arn:
            self._hooks.append(Hook(self._publish, APPROVAL_EVENTS))
        self._index, self._journal, self._lists = Index(aws), Journal(aws), Lists(aws)

    def handle(self, event: Json) -> None:
        run_id, seq = event["cursor"]["run_id"], event["cursor"]["notify"]["seq"]
        run = self._journal.load(run_id)
        if not run.exists:  # it has been deleted
            return
        ended = bool(run.ending and run.ended_at == seq)
        if ended:
            archive(self.aws, self._journal, run)
        (record,) = self._journal.pick(run_id, [seq])
        failures = sum(self._deliver(run, record, *each) for each in enumerate(self._announced(run, record)))
        if failures:
            trace.measure(self.service, run.workflow, [("HookErrors", failures)], run_id)
            if record["at"] > ledger.timestamp(self.aws.now() - DAY):  # after that, a broken hook has had its chance
                raise StepInterrupted
        if ended:  # until now the sweeper would deliver the ending again
            self._lists.put_archived(run)

    def _announced(self, run: Run, record: ledger.Record) -> Iterator[Json]:
        still_open = {call["approval"]["approval_id"]: call for _, call in run.open_approvals()}
        facts = ledger.facts_of(record)
        was_paused = any(fact["type"] in ("approval_reminder", "approval_escalated") for fact in facts)
        for fact in facts:
            if fact["type"] == "approval_requested" and (call := still_open.get(fact["approval"]["approval_id"])):
                yield {"name": "approval_requested", "call": call}
            elif fact["type"] == "approval_reminder" and (call := still_open.get(fact["approval_id"])):
                yield {"name": "approval_reminder", "call": call}
            elif fact["type"] == "approval_escalated" and (call := still_open.get(fact["approval_id"])):
                yield {"name": "approval_escalated", "call": call, "escalated_to": fact["need"]["escalate_to"]}
            elif fact["type"] == "said" or fact["type"] == "answered":
                yield {"name": "message", "message": fact["text"]}
            elif fact["type"] == "waiting" and fact["reason"] in PAUSES and not was_paused:
                yield {"name": "paused", "paused_for": fact["reason"]}
            elif fact["type"] == "ended":
                yield {
                    "name": "ended",
                    "status": fact["status"],
                    "result": freeze(fact["result"]),
                    "error": freeze(fact["error"]),
                }
            else:
                yield {"name": ""}  # keeps each event's number the same on every delivery

    def _deliver(self, run: Run, record: ledger.Record, number: int, fields: Json) -> int:
        """Returns how many hooks failed. One that fails neither keeps the event from the others, nor repeats it."""
        hooks = [hook for hook in self._hooks if fields["name"] in hook.events]
        if not hooks:
            return 0
        if call := fields.pop("call", None):
            fields |= {
                "approval": freeze(approval_view(run, call)),
                "callback_url": self._callback_url(run, call["approval"]),
            }
        about = {"run_id": run.run_id, "workflow": run.workflow, "stage": record["stage"], "principal": run.principal}
        event = HookEvent(event_id=f"{run.run_id}-{record['seq']}-{number}", tenant=run.tenant, **about, **fields)
        heard, failures = self._index.delivered_to(event.event_id) if len(hooks) > 1 else set(), 0
        for position, hook in enumerate(hooks):
            name = f"{position} {hook.function.__name__}"
            try:
                if name not in heard:
                    awaited(hook(event))
                heard.add(name)
            except (Exception, SystemExit) as error:
                trace.log_exception(self.service, "hook_failed", run.run_id, error)
                failures += 1
        if failures and heard:
            self._index.put_delivered(event.event_id, heard)
        return failures

    def _callback_url(self, run: Run, approval: Approval) -> str | None:
        """Whoever holds a link decides, so there is none where it matters who does."""
        needs = {(need["approvers"], need["group"]) for need in approval["needs"]}
        if not self.aws.settings.callbacks or needs != {(1, None)}:
            return None
        return f"{self.aws.settings.api_url.rstrip('/')}/callbacks/{self._index.new_callback(run.run_id, approval)}"

    def _publish(self, event: HookEvent) -> None:
        message = {"run_id": event.run_id, "approval": event.approval, "callback_url": event.callback_url}
        message |= {"event": event.name} | ({"escalated_to": event.escalated_to} if event.escalated_to else {})
        message |= {"tenant": event.tenant} if event.tenant else {}
        subject = f"{_SUBJECTS[event.name]}: {event.approval.name}"
        self.aws.client("sns").publish(TopicArn=self.aws.settings.topic_arn, Subject=subject, Message=dumps(message))


handler = entry_point(HooksHandler, session=boto3)
