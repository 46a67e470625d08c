"""Judging a batch of calls: listed by the stage, then valid, then the invariants and the rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, Literal

from stepward.definition.graph import HANDOFF_PREFIX
from stepward.definition.manifest import Manifest
from stepward.engine import approvals, confirmations
from stepward.engine.arguments import Candidate
from stepward.engine.step import Step
from stepward.engine.verdicts import Hearing, Policy, Verdict
from stepward.errors import InvalidValue
from stepward.formats import Json, only
from stepward.journal import calls as journal
from stepward.journal.facts import Decided, Voted
from stepward.journal.invariants import Notes
from stepward.shapes import Shape, Validated
from stepward.shapes.exact import digest as exact_digest
from stepward.shapes.exact import exact
from stepward.values.frozen import freeze


@dataclass
class Judge:
    """`unknown_tokens` gives those of some vault tokens that are not in a family's vault."""

    policy: Policy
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
        valid = [Candidate(call, checked) for call in calls if (checked := self._check(step, call))]
        verdicts = self._verdicts(step, valid)
        decided = [_decision(step, *each) for each in verdicts]
        for fact in decided:
            step.add(fact)
        if rejection := next((fact for fact in decided if fact["decision"] == "reject"), None):
            return _stop(step, "on_policy_rejected", rejection["reason"])
        for each, verdict in () if confirmations.unconfirmed(step) else verdicts:  # the owner is asked first
            breaches = [found.decision for found in verdict.objections if found.is_breach]
            reads_state = step.manifest.tools[each.call["name"]]["takes_context"]
            interrupts = verdict.of_kind("interrupt")
            approvals.request(
                step, each.call, each.checked.digest, interrupts, reads_state=reads_state, breaches=breaches
            )
        return None

    def still_allows(self, step: Step, due: Sequence[journal.Call]) -> bool:
        """Ask again about calls that are about to be sent. It records nothing, whatever is found."""
        just_judged = {fact["call_id"] for fact in step.draft.facts if fact["type"] == "decision"}
        if all(call["id"] in just_judged for call in due):
            return True
        try:
            calls, root = step.lane.calls_in("allowed"), step.run.root
            batch = [Candidate(call, self.validate(step.manifest, root, call["name"], call["args"])) for call in calls]
        except InvalidValue:
            return False
        for each, verdict in self._verdicts(step, batch):
            call, digest = each.call, each.checked.digest
            if digest != call["digest"] or verdict.of_kind("reject"):
                return False
            is_covered = approvals.is_covered(call, digest, verdict.of_kind("interrupt"))
            if call in due and not (is_covered and verdict.notes == only(Notes, call)):
                return False
        return True

    def try_edit(self, step: Step, vote: Voted) -> Json:
        """Whether an approver's edit is `unchanged` once validated, or why it would be `rejected`. Discard the step."""
        call = step.lane.call(vote["call_id"])
        validate = partial(self.validate, step.manifest, step.run.root, call["name"])
        new, old = validate(vote["args"]), validate(call["args"])
        if exact_digest(exact(old.values)) == exact_digest(exact(new.values)):
            return {"unchanged": True}
        step.add(vote)
        self.batch(step)
        rejections = (fact for fact in step.draft.facts if fact["type"] == "decision" and fact["decision"] == "reject")
        return next(({"rejected": fact["reason"]} for fact in rejections), {})

    def _verdicts(self, step: Step, batch: list[Candidate]) -> list[tuple[Candidate, Verdict]]:
        hearing = Hearing(step, self.policy, partial(self._typed, step.manifest))
        return list(zip(batch, hearing.verdicts(batch), strict=True))

    def _typed(self, manifest: Manifest, name: str, args: Json) -> Mapping[str, Any]:
        """An earlier call's arguments. They stay JSON if a deploy has since changed or removed its tool."""
        try:
            return MappingProxyType(self.shape(manifest, "tools", name).arguments(args).values)
        except (InvalidValue, KeyError):
            return MappingProxyType(freeze(args))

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


def _first_to_finish(step: Step) -> journal.Call:
    """Only one call of a batch may end the stage, or the job could be done twice."""
    return next(call for call in step.lane.calls if call["name"] in step.stage.until and "result" not in call)


def _decision(step: Step, candidate: Candidate, verdict: Verdict) -> Decided:
    call, checked = candidate.call, candidate.checked
    fact = Decided(type="decision", call_id=call["id"], name=call["name"], decision="allow")
    if found := verdict.objections:
        fact["decision"] = "interrupt" if verdict.of_kind("interrupt") else found[0].decision.kind
        fact["reason"] = "; ".join(dict.fromkeys(each.decision.reason for each in found))
        fact["rules"] = list(dict.fromkeys(each.rule for each in found))
    if checked.tokens:
        fact["tokens"] = checked.tokens
    if call["name"] in step.stage.until:
        fact["final"] = True
    return {**fact, **verdict.notes, "args": checked.data, "digest": checked.digest, "amounts": checked.amounts}


def _turn_down(step: Step, call: journal.Call, verdict: Literal["invalid", "violation"], reason: str) -> None:
    step.add({"type": "decision", "call_id": call["id"], "name": call["name"], "decision": verdict, "reason": reason})


def _stop(step: Step, fallback: str, message: str) -> None:
    step.deny_the_rest(message)
    if fallback not in step.stage.continues:
        step.add({"type": "edge_due", "edge": fallback, "message": message})
