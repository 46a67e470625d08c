"""Confirmations: asking a run's owner a rule's question about one call, and reading the reply."""

from stepward.engine.step import Route, Step
from stepward.errors import Conflict, Forbidden
from stepward.journal.calls import Call, approval_is
from stepward.journal.facts import UserMessage

#: All that counts as a yes, in any case, and with any full stops or exclamation marks after it.
YES = ("yes", "y", "yes please", "yes, please", "yeah", "yep", "ok", "okay", "confirm", "confirmed", "go ahead")


def unconfirmed(step: Step) -> list[Call]:
    """The batch's calls that lack a yes to their questions, about their arguments as they now are."""
    calls = (call for call in step.lane.calls_in("allowed") if "questions" in call and not approval_is(call, "denied"))
    return [call for call in calls if not is_confirmed(call, call["digest"], call["questions"])]


def is_confirmed(call: Call, digest: str, questions: list[str]) -> bool:
    return _was_asked(call, digest, questions) and "yes" in call["confirmation"] and call["confirmation"]["yes"]


def _was_asked(call: Call, digest: str, questions: list[str]) -> bool:
    asked = call.get("confirmation")
    return asked is not None and asked["digest"] == digest and set(questions) <= set(asked["questions"])


def await_replies(step: Step) -> Route | None:
    """Hold a judged batch while its questions are asked, one at a time."""
    if not (calls := unconfirmed(step)):
        return None
    call = calls[0]
    if not _was_asked(call, call["digest"], call["questions"]):
        step.add(
            {
                "type": "confirmation_requested",
                "call_id": call["id"],
                "confirmation_id": f"{step.run.run_id}-{step.draft.seq}",
                "questions": call["questions"],
                "digest": call["digest"],
                "until": step.now + step.stage.timeout,
            }
        )
        step.add({"type": "answered", "text": "\n".join(call["questions"])})
    if step.now < (until := call["confirmation"]["until"]):
        return step.wait("reply", until)
    return step.fall_back("on_timeout", f"nobody confirmed {call['name']} in time")


def as_reply(message: UserMessage, call: Call, *, relayed: bool) -> UserMessage:
    """A message, as the owner's word on the call that they were asked about."""
    if "by" in message:
        raise Forbidden("not_owner", "this run asks its owner to confirm a call, and nobody else can reply to that")
    if relayed:
        raise Conflict("needs_owner", "this run asks its owner to confirm a call, and an outer agent cannot do that")
    is_yes = " ".join(message["text"].lower().split()).rstrip(".! ") in YES
    return {**message, "confirms": call["id"], "yes": is_yes}


def take_refusals(step: Step) -> None:
    """After any reply but a yes, only those calls of the batch can run that get a yes of their own."""
    for call in step.lane.calls_in("proposed", "allowed"):
        if (asked := call.get("confirmation")) and asked.get("yes") is False:
            question = " ".join(asked["questions"])
            step.result(call, "denied", {"error": f"not run: asked {question!r}, the user replied: {asked['reply']}"})
            for other in step.lane.calls_in("proposed", "allowed"):
                if "questions" not in other and not approval_is(other, "denied"):
                    step.result(other, "denied", {"error": f"not run: the user did not confirm {call['name']}"})
