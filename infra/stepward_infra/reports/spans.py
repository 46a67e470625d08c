"""A ledger as a tree of spans, named by OpenTelemetry's GenAI conventions. Only names, ids and numbers: never text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import assert_never

from stepward import ledger
from stepward.formats import Json
from stepward.journal.facts import Fact, ModelResponded, ResultFact
from stepward.journal.fold import apply
from stepward.journal.state import PAUSES, Run

Attributes = dict[str, str | int | bool | list[str]]

_OPERATION = "gen_ai.operation.name"
_FINISH_REASONS = {"end": "stop", "cut": "length", "malformed": "error"}


@dataclass
class Span:
    """Times are milliseconds since 1970."""

    name: str
    #: Names the span within its run, so that each export gives it the same id.
    key: str
    start: int
    end: int = 0
    attributes: Attributes = field(default_factory=dict)
    error: str = ""
    events: list[tuple[str, int, Attributes]] = field(default_factory=list)
    children: list["Span"] = field(default_factory=list)

    def walk(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.walk()


def span_tree(records: Sequence[ledger.Record]) -> Span:
    """`records` are a whole, verified ledger. What a fork inherited is left to its parent's trace."""
    builder = _Builder(records[0])
    for record in records:
        for index, fact in enumerate(ledger.facts_of(record)):
            builder.add(record, fact, f"{record['seq']}.{index}")
    return builder.finish()


def _time(record: ledger.Record) -> int:
    return round(datetime.fromisoformat(record["at"]).timestamp() * 1000)


class _Builder:
    def __init__(self, first: ledger.Record) -> None:
        self._run, self._now = Run(first["run_id"]), _time(first)
        self._root = Span("", "run", self._now)
        #: By branch: the span of the current visit, and that of the current wait for people.
        self._visits: dict[str, Span] = {}
        self._waits: dict[str, Span] = {}
        #: By call id: when it was last sent to its tool.
        self._sent: dict[str, int] = {}

    def add(self, record: ledger.Record, fact: Fact, key: str) -> None:
        self._run.seq, self._now = record["seq"], _time(record)
        branch, kind = fact.get("branch", ""), fact["type"]
        self._note(fact, branch, key)
        apply(self._run, fact)
        self._follow_waits(key)
        if kind in ("moved", "ended", "branch_ended"):
            for name in [name for name in self._visits if branch in ("", name)]:
                self._visits.pop(name).end = self._now

    def _note(self, fact: Fact, branch: str, key: str) -> None:
        def event(*safe: str) -> None:
            shown: Json = {f"stepward.{name}": fact.get(name) for name in safe if name in fact}
            self._visit(branch, key).events.append((f"stepward.{fact['type']}", self._now, shown))

        match fact["type"]:
            case "model_response":
                self._chat(self._visit(branch, key), fact, key)
            case "dispatched":
                self._sent |= dict.fromkeys(fact["call_ids"], self._now)
            case "tool_result" | "outcome_unknown":
                if fact["call_id"] in self._sent:
                    self._tool(self._visit(branch, key), fact, key)
            case "decision" | "approval_requested" | "approval_expired" | "vote" | "confirmation_requested":
                event("call_id", "decision", "rules")
            case "fault" | "restarted":
                event("code", "epoch")
            case "entered" | "moved" | "waiting":
                self._visit(branch, key)
            case (
                "started" | "began" | "closing" | "ended" | "inherited" | "forked" | "acknowledged" | "breakpoints_set"
                | "pause_requested" | "goto_requested" | "resumed" | "revealed" | "erased" | "routed" | "state_set"
                | "slots_set" | "branched" | "branch_ended" | "proposed" | "accepted" | "requested" | "fulfilled"
                | "message" | "heard" | "said" | "answered" | "edge_due" | "voided" | "move_requested" | "check_began"
                | "checked" | "entry_failed" | "move_ended" | "checks_added" | "released" | "reserved_again"
                | "key_freed" | "cancel_requested" | "item_began" | "item_answered" | "signalled" | "undo_planned"
                | "undo_called" | "approval_reminder" | "approval_escalated"
            ):  # fmt: skip
                pass
            case _:
                assert_never(fact)

    def _visit(self, branch: str, key: str) -> Span:
        if branch not in self._visits:
            parent = self._visit("", key) if branch else self._root
            name = f"{self._run.main.stage}.{branch}" if branch else self._run.main.stage
            span = Span(f"stage {name}", f"{key} {name}", self._now, attributes={"stepward.stage": name})
            self._visits[branch] = span
            parent.children.append(span)
        return self._visits[branch]

    def _chat(self, visit: Span, fact: ModelResponded, key: str) -> None:
        """A record bears the time at which its step began, which for this one is just before the model was called."""
        reason = "tool_call" if fact["calls"] and fact["stop"] == "end" else _FINISH_REASONS[fact["stop"]]
        attributes: Attributes = {
            _OPERATION: "chat",
            "gen_ai.request.model": fact["model"],
            "gen_ai.response.finish_reasons": [reason],
            "gen_ai.usage.input_tokens": fact["usage"]["input"],
            "gen_ai.usage.output_tokens": fact["usage"]["output"],
        }
        if "answered_by" in fact:
            attributes["gen_ai.response.model"] = fact["answered_by"]
        visit.children.append(Span(f"chat {fact['model']}", key, self._now, self._now + fact["ms"], attributes))
        if not self._run.lanes[fact.get("branch", "")].pending:  # a body's `generate` does not make it an agent
            stage = visit.attributes["stepward.stage"]
            visit.name = f"invoke_agent {stage}"
            visit.attributes |= {_OPERATION: "invoke_agent", "gen_ai.agent.name": stage}

    def _tool(self, visit: Span, fact: ResultFact, key: str) -> None:
        start, status = self._sent.pop(fact["call_id"]), str(fact.get("status", "unknown"))
        attributes: Attributes = {
            _OPERATION: "execute_tool",
            "gen_ai.tool.name": fact["name"],
            "gen_ai.tool.call.id": fact["call_id"],
            "gen_ai.tool.type": "function",
        }
        error = {"ok": "", "unknown": "outcome_unknown", "error": "tool_error"}.get(status, status)
        end = start + fact["ms"] if fact["type"] == "tool_result" and "ms" in fact else self._now
        visit.children.append(Span(f"execute_tool {fact['name']}", key, start, end, attributes, error))

    def _follow_waits(self, key: str) -> None:
        waiting = {lane.branch: f"wait {lane.wait['reason']}" for lane in self._run.lanes.values() if lane.wait}
        waiting = {b: name for b, name in waiting.items() if not self._run.ending and name[len("wait ") :] in PAUSES}
        for branch in [branch for branch, span in self._waits.items() if waiting.get(branch) != span.name]:
            self._waits.pop(branch).end = self._now
        for branch in waiting.keys() & self._visits.keys() - self._waits.keys():
            self._waits[branch] = Span(waiting[branch], f"{key} wait {branch}", self._now)
            self._visits[branch].children.append(self._waits[branch])

    def finish(self) -> Span:
        run, root = self._run, self._root
        for span in (*self._visits.values(), *self._waits.values()):
            span.end = self._now
        root.name = f"invoke_workflow {run.workflow}"
        root.attributes = {
            _OPERATION: "invoke_workflow",
            "gen_ai.workflow.name": run.workflow,
            "stepward.status": run.status,
            "stepward.definition": run.definition,
            **({"stepward.parent_run_id": run.parent_run_id} if run.parent_run_id else {}),
        }
        if run.ending and run.status in ("failed", "rejected"):
            root.error = run.ending["error"]["code"] if run.ending["error"] else run.status
        for span in reversed(list(root.walk())):  # children first: clocks differ a little between Lambdas
            span.attributes["gen_ai.conversation.id"] = run.run_id
            span.start = min([span.start, *(child.start for child in span.children)])
            span.end = max([span.start, span.end, *(child.end for child in span.children)])
        return root
