"""Asking the rules about the calls of a batch."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from stepward.engine.step import Step
from stepward.errors import DefinitionError
from stepward.journal import calls as journal
from stepward.journal.state import Ran, count_call
from stepward.rules import Call, Decision, Rule, RunInfo
from stepward.shapes import Validated
from stepward.values.frozen import freeze
from stepward.vault.detectors import Scanner


class Candidate(NamedTuple):
    call: journal.Call
    checked: Validated


class Objection(NamedTuple):
    """A rejection or an interrupt, and the rule that it came from."""

    rule: str
    decision: Decision


def objections(step: Step, rules: Sequence[Rule], batch: Sequence[Candidate]) -> Iterator[list[Objection]]:
    """For each call: the rejections, or if there are none the interrupts.

    A rule sees each call in two ways, and must be content with both: with the whole batch still to run, and as it
    will stand when the calls before it have run.
    """
    ran = deepcopy(step.run.ran)
    for index, (call, checked) in enumerate(batch):
        found = list(_ask_all(step, rules, call, batch, step.run.ran))
        if index:
            found += _ask_all(step, rules, call, batch[index:], ran)
        if not found and step.graph.tool(call["name"]).requires_approval:
            found = [Objection("@requires_approval", Decision.interrupt(f"{call['name']} requires approval"))]
        yield [each for each in found if each.decision.kind == "reject"] or found
        count_call(ran, call["name"], checked.amounts)


def _ask_all(
    step: Step, rules: Sequence[Rule], call: journal.Call, batch: Sequence[Candidate], ran: Mapping[str, Ran]
) -> Iterator[Objection]:
    tool, run = step.graph.tool(call["name"]), step.run
    for rule in (rule for rule in rules if rule.tools is None or tool.name in rule.tools):
        siblings: list[Call] = []  # each rule gets its own, so that none can change what the next one sees
        siblings += [
            Call(each["id"], tool.name, MappingProxyType(checked.values), tool.effect, tool.risk, siblings)
            for each, checked in batch
            if each["name"] == tool.name
        ]
        state, tools = freeze(run.state), step.manifest.project_tools
        info = RunInfo(run.run_id, run.workflow, step.lane.stage, run.principal, state, freeze(ran), tools)
        decision = _ask(rule, next(each for each in siblings if each.call_id == call["id"]), info)
        if decision.kind != "allow":
            yield Objection(rule.name, replace(decision, reason=_redacted(step, str(decision.reason))))


def _ask(rule: Rule, call: Call, info: RunInfo) -> Decision:
    """A rule that raises, or returns anything but a `Decision` or None, fails closed."""
    try:
        decision = rule(call, info)
    except (Exception, SystemExit) as error:
        detail = f": {error}" if isinstance(error, DefinitionError | KeyError | AttributeError) else ""
        return Decision.reject(f"rule {rule.name} raised {type(error).__name__}{detail}")
    if decision is None:
        return Decision.allow()
    if isinstance(decision, Decision) and decision.kind in ("allow", "reject", "interrupt"):
        return decision
    return Decision.reject(f"rule {rule.name} returned {type(decision).__name__}, not a Decision or None")


def _redacted(step: Step, reason: str) -> str:
    """Policy has no key to make a token with."""
    return Scanner(step.manifest.detectors).text(reason, lambda category, _: f"<REDACTED:{category}>")
