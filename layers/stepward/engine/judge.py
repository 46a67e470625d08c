"""Judging a batch of calls: listed by the stage, then valid, then the rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal

from stepward.definition.graph import HANDOFF_PREFIX
from stepward.definition.manifest import Manifest
from stepward.engine import approvals
from stepward.engine.step import Step
from stepward.errors import DefinitionError, InvalidValue
from stepward.journal import calls as journal
from stepward.journal.facts import Decided
from stepward.rules import Call, Decision, Rule, RunInfo
from stepward.shapes import Shape, Validated
from stepward.values.frozen import freeze


@dataclass
class Judge:
    """`unknown_tokens` gives those of some vault tokens that are not in a family's vault."""

    rules: Sequence[Rule]
    unknown_tokens: Callable[[str, list[str]], list[str]]
    _shapes: dict[tuple[str, str, str], Shape] = field(default_factory=dict)

    def shape(self, manifest: Manifest, section: Literal["tools", "outputs"], name: str) -> Shape:
        key = (manifest.digest, section, name)
        if key not in self._shapes:
            self._shapes[key] = Shape(getattr(manifest, section)[name]["shape"])
        return self._shapes[key]

    def validate(self, manifest: Manifest, root: str, name: str, args: object) -> Validated:
        validated = self.shape(manifest, "tools", name).arguments(args)
        if validated.tokens and self.unknown_tokens(root, validated.tokens):
            raise InvalidValue("an argument holds a vault token that does not belong to this run")
        return validated

    def batch(self, step: Step) -> None:
        """Judge every call that has neither run nor been denied. A rejection stops them all."""
        calls = [c for c in step.lane.calls_in("proposed", "allowed") if not journal.approval_is(c, "denied")]
        for call in calls:
            if call["name"] not in step.stage.tools and call["name"] in step.manifest.project_tools:
                message = f"stage {step.lane.stage!r} does not list the tool {call['name']!r}"
                _turn_down(step, call, "violation", message)
                return _stop(step, "on_violation", message)
        valid = [(call, checked) for call in calls if (checked := self._check(step, call))]
        verdicts = [self._verdicts(step, call, valid) for call, _ in valid]
        decided = [_decision(call, checked, each) for (call, checked), each in zip(valid, verdicts, strict=True)]
        for fact in decided:
            step.add({**fact, "final": True} if fact["name"] in step.stage.until else fact)
        if rejection := next((fact for fact in decided if fact["decision"] == "reject"), None):
            return _stop(step, "on_policy_rejected", rejection["reason"])
        for (call, checked), decisions in zip(valid, verdicts, strict=True):
            approvals.request(step, call, checked.digest, [d for d in decisions.values() if d.kind == "interrupt"])
        return None

    def _check(self, step: Step, call: journal.Call) -> Validated | None:
        """Validate a call's arguments, or answer it at once: with an error, or as a handoff."""
        name, stage = call["name"], step.stage
        handoffs = {HANDOFF_PREFIX + target: target for target in stage.targets("handoff")}
        if name in handoffs and not step.lane.then:
            step.add({"type": "edge_due", "edge": "handoff", "target": handoffs[name]})
            step.result(call, "ok", f"Transferred to {handoffs[name]}.", handoff=True)
            return None
        if name in handoffs:
            problem = "the conversation is already being transferred"
        elif name not in stage.tools:
            problem = f"unknown tool {name[:80]!r}; the tools are: {', '.join([*stage.tools, *handoffs]) or 'none'}"
        elif name in stage.until and (first := _first_to_finish(step)) is not call:
            problem = f"not run: the call of {first['name']} before it is to finish the job"
        else:
            try:
                return self.validate(step.manifest, step.run.root, name, call["args"])
            except InvalidValue as error:
                problem = f"invalid arguments for {name}: {error}"
        _turn_down(step, call, "invalid", problem)
        step.result(call, "error", {"error": problem})
        return None

    def _verdicts(
        self, step: Step, call: journal.Call, valid: list[tuple[journal.Call, Validated]]
    ) -> dict[str, Decision]:
        tool, run = step.graph.tool(call["name"]), step.run
        decisions: dict[str, Decision] = {}
        for rule in self.rules:
            if rule.tools is not None and tool.name not in rule.tools:
                continue
            batch: list[Call] = []
            for each, checked in valid:
                if each["name"] == tool.name:
                    args = MappingProxyType(checked.values)
                    batch.append(Call(each["id"], tool.name, args, tool.effect, tool.risk, batch))
            info = RunInfo(run.run_id, run.workflow, step.lane.stage, run.principal, freeze(run.state), freeze(run.ran))
            name = rule.name if rule.name not in decisions else f"{rule.name}#{len(decisions)}"
            decisions[name] = _ask(rule, next(each for each in batch if each.call_id == call["id"]), info)
        if tool.requires_approval and not any(decision.kind == "interrupt" for decision in decisions.values()):
            decisions["@requires_approval"] = Decision.interrupt(f"{tool.name} requires approval")
        return decisions


def _first_to_finish(step: Step) -> journal.Call:
    """A batch runs at once, so a second call that would end the stage could not wait to see if the first had."""
    ending = (call for call in step.lane.calls if call["name"] in step.stage.until)
    return next(call for call in ending if "result" not in call or call["result"]["status"] == "ok")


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


def _decision(call: journal.Call, checked: Validated, decisions: dict[str, Decision]) -> Decided:
    kinds = {decision.kind for decision in decisions.values()}
    fact = Decided(type="decision", call_id=call["id"], name=call["name"], decision="allow")
    fact["decision"] = "reject" if "reject" in kinds else "interrupt" if "interrupt" in kinds else "allow"
    if decisive := {name: each for name, each in decisions.items() if each.kind == fact["decision"] != "allow"}:
        fact["reason"] = "; ".join(dict.fromkeys(decision.reason for decision in decisive.values()))
        fact["rules"] = list(decisive)
    if checked.tokens:
        fact["tokens"] = checked.tokens
    return {**fact, "args": checked.data, "digest": checked.digest, "amounts": checked.amounts}


def _turn_down(step: Step, call: journal.Call, verdict: Literal["invalid", "violation"], reason: str) -> None:
    step.add({"type": "decision", "call_id": call["id"], "name": call["name"], "decision": verdict, "reason": reason})


def _stop(step: Step, fallback: str, message: str) -> None:
    step.deny_the_rest(message)
    if fallback not in step.stage.continues:
        step.add({"type": "edge_due", "edge": fallback, "message": message})
