"""Asking the rules and the invariants about the calls of a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from stepward.engine.arguments import Candidate
from stepward.engine.confirmations import is_confirmed
from stepward.engine.evidence import EvidenceCheck, History, attests
from stepward.engine.step import Step
from stepward.engine.tallies import TallyCheck, Used
from stepward.errors import DefinitionError, InvalidValue
from stepward.formats import Json
from stepward.invariants import After, Invariant, Tally
from stepward.journal.invariants import Notes, Ran
from stepward.journal.state import count_call
from stepward.rules import Call, Decision, PastCall, Rule, RunInfo
from stepward.values.frozen import freeze
from stepward.values.visible import visible
from stepward.vault.detectors import Scanner


@dataclass(frozen=True)
class Policy:
    """What `functions/policy.py` declares, and what judging by it must read from outside a run's state."""

    rules: Sequence[Rule]
    invariants: Sequence[Invariant]
    used: Used
    history: History


class Objection(NamedTuple):
    """Any decision but to allow, and the rule or invariant that it came from."""

    rule: str
    decision: Decision
    is_breach: bool = False


@dataclass
class Verdict:
    objections: list[Objection] = field(default_factory=list)
    notes: Notes = field(default_factory=lambda: Notes())

    def of_kind(self, kind: str) -> list[Decision]:
        return [each.decision for each in self.objections if each.decision.kind == kind]


class Hearing:
    """One judging of one batch. `typed` gives a tool's stored arguments as rules see them."""

    def __init__(self, step: Step, policy: Policy, typed: Callable[[str, Json], Mapping[str, Any]]) -> None:
        self._step, self._policy, self._typed = step, policy, typed
        self._evidence, self._tallies = EvidenceCheck(step, policy.history), TallyCheck(step.run, policy.used)

    def verdicts(self, batch: Sequence[Candidate]) -> Iterator[Verdict]:
        """A rule sees each call in two ways, and must be content with both: with the whole batch still to run, and as
        it will stand when the calls before it have run. Invariants see it in the second way.
        """
        step, ran = self._step, deepcopy(self._step.run.ran)
        for index, candidate in enumerate(batch):
            verdict, name = Verdict(notes=self._to_remember(candidate)), candidate.call["name"]
            for invariant in (each for each in self._policy.invariants if name in each.tools):
                verdict.objections += self._hold_to(invariant, candidate, verdict.notes)
            first = list(self._ask_rules(candidate, batch, step.run.ran))
            second = list(self._ask_rules(candidate, batch[index:], ran)) if index else []
            asking = {each.rule for each in second if each.decision.kind == "confirm"}  # one question from each rule
            verdict.objections += [each for each in first if each.decision.kind != "confirm" or each.rule not in asking]
            verdict.objections += second
            if step.graph.tool(name).requires_approval and not verdict.of_kind("interrupt"):
                # It has no say in what may be edited, so an edit under a rule's threshold can be edited again.
                editable = candidate.call["before_edit"]["editable"] if "before_edit" in candidate.call else ()
                routine = Decision.interrupt(f"{name} requires approval", editable=editable)
                verdict.objections += [Objection("@requires_approval", routine)]
            if verdict.of_kind("reject"):
                verdict.objections = [each for each in verdict.objections if each.decision.kind == "reject"]
            if questions := verdict.of_kind("confirm"):
                verdict.notes["questions"] = list(dict.fromkeys(visible(each.reason) for each in questions))
                if is_confirmed(candidate.call, candidate.checked.digest, verdict.notes["questions"]):
                    verdict.objections = [each for each in verdict.objections if each.decision.kind != "confirm"]
            yield verdict
            count_call(ran, name, candidate.checked.amounts)

    def _to_remember(self, candidate: Candidate) -> Notes:
        notes, afters = Notes(), [each for each in self._policy.invariants if isinstance(each, After)]
        if found := list(attests(self._step, afters, candidate)):
            notes["attests"] = found
        if candidate.call["name"] in self._read:
            notes["remembered"] = True
        return notes

    def _hold_to(self, invariant: Invariant, candidate: Candidate, notes: Notes) -> list[Objection]:
        otherwise, breaches = invariant.otherwise or Decision.reject(""), list[str]()
        try:
            if isinstance(invariant, After):
                notes["judged_at"] = candidate.call.get("judged_at", self._step.now)
                rests, breaches = self._evidence.check(invariant, candidate, notes["judged_at"])
                notes.setdefault("evidence", []).append(rests)
            elif isinstance(invariant, Tally):
                reservation, breaches = self._tallies.check(invariant, candidate)
                notes.setdefault("reserves", []).append(reservation)
        except InvalidValue as error:  # nobody can approve what cannot be counted
            otherwise, breaches = Decision.reject(""), [str(error)]
        reasons = [f"{invariant.name}: {breach}" for breach in breaches]
        reason = self._redacted("; ".join(filter(None, [otherwise.reason, *reasons])))
        return [Objection(invariant.name, replace(otherwise, reason=reason), is_breach=True)] if breaches else []

    def _ask_rules(self, judged: Candidate, batch: Sequence[Candidate], ran: Mapping[str, Ran]) -> Iterator[Objection]:
        step, run, name = self._step, self._step.run, judged.call["name"]
        for rule in (rule for rule in self._policy.rules if rule.tools is None or name in rule.tools):
            calls = self._calls(batch)  # each rule gets its own, so that none can change what the next one sees
            where = run.run_id, run.workflow, step.lane.stage, run.principal
            past = {tool: self._past[tool] for tool in rule.reads}
            info = RunInfo(*where, freeze(run.state), freeze(ran), step.manifest.project_tools, calls, past)
            info = replace(info, tenant=run.tenant, claims=freeze(run.claims))
            decision = _ask(rule, next(each for each in calls if each.call_id == judged.call["id"]), info)
            if decision.kind == "confirm" and step.branch:
                decision = Decision.reject(
                    f"rule {rule.name} asks for a confirmation, and a branch cannot take a reply"
                )
            if decision.kind != "allow":
                yield Objection(rule.name, replace(decision, reason=self._redacted(str(decision.reason))))

    def _calls(self, batch: Sequence[Candidate]) -> list[Call]:
        calls, by_tool = list[Call](), dict[str, list[Call]]()
        for each in batch:
            tool, args = self._step.graph.tool(each.call["name"]), MappingProxyType(each.checked.values)
            siblings = by_tool.setdefault(tool.name, [])
            calls.append(Call(each.call["id"], tool.name, args, tool.effect, tool.risk, siblings))
            siblings.append(calls[-1])
        return calls

    @cached_property
    def _read(self) -> set[str]:
        """The tools whose history is read by a rule that this workflow can come to ask."""
        listed = self._step.manifest.tools.keys()
        asked = (rule for rule in self._policy.rules if rule.tools is None or not listed.isdisjoint(rule.tools))
        return {tool for rule in asked for tool in rule.reads}

    @cached_property
    def _past(self) -> dict[str, tuple[PastCall, ...]]:
        return {
            tool: tuple(
                PastCall(
                    **{**past, "args": self._typed(tool, past["args"]), "result": freeze(past["result"])}, name=tool
                )
                for past in self._step.run.past.get(tool, ())
            )
            for tool in self._read
        }

    def _redacted(self, reason: str) -> str:
        return Scanner(self._step.manifest.detectors).redacted(reason)


def _ask(rule: Rule, call: Call, info: RunInfo) -> Decision:
    """A rule that raises, or returns anything but a `Decision` or None, fails closed."""
    try:
        decision = rule(call, info)
    except (Exception, SystemExit) as error:
        detail = f": {error}" if isinstance(error, DefinitionError | KeyError | AttributeError) else ""
        return Decision.reject(f"rule {rule.name} raised {type(error).__name__}{detail}")
    if decision is None:
        return Decision.allow()
    if isinstance(decision, Decision) and decision.kind in ("allow", "reject", "interrupt", "confirm"):
        return decision
    return Decision.reject(f"rule {rule.name} returned {type(decision).__name__}, not a Decision or None")
