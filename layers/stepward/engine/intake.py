"""Admitting what a worker has left for policy.

A worker's role runs the user's code, so what it leaves may be anything. It is held to the fact's own type, and then
to what that worker could have proposed at this point. Whether the proposal is allowed is judged later, as a decision.
"""

from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from stepward import limits
from stepward.engine.kind import Worker
from stepward.engine.step import Step
from stepward.errors import InvalidValue
from stepward.journal.calls import ProposedCall
from stepward.journal.facts import Fault, ModelResponded, Proposed, WorkerFact
from stepward.journal.proposals import CodeProposal, Requesting
from stepward.rules import MAX_WAIT

_FACTS: dict[Worker, object] = {"model": ModelResponded | Fault, "stage": Proposed | Fault}
#: The other fallbacks say that policy has decided something.
_FALLBACKS = ("on_error", "on_breach", "on_refusal")
#: The rest of a memo holds the results of a runbook's checks.
_COLLECTORS_MEMO = {"begun", "asked", "question", "awaits", "preface", "again", "own", "done"}
#: Each number in a worker's fact is a count or a duration.
_LARGEST = 10**12


def routed_worker(step: Step) -> Worker | None:
    """The Lambda that the lane's route leads to, at once or by way of its tools."""
    route = step.lane.route["route"].partition(":")[0] if step.lane.route else ""
    if route in ("tool", "tools"):
        return step.kind.workers(step.graph, step.stage)[0]
    return next((worker for worker in _FACTS if worker == route), None)


def admitted(step: Step, worker: Worker, data: object) -> WorkerFact:
    """The fact to record, with its calls named. Raises `InvalidValue`, whose message quotes nothing of `data`."""
    if not fits(data, _FACTS[worker]):
        raise InvalidValue(f"it is not a fact that the {worker} Lambda proposes")
    fact = cast(WorkerFact, data)
    if problem := next(_problems(step, worker, fact), None):
        raise InvalidValue(problem)
    return {**fact, "calls": step.named(fact["calls"])} if fact["type"] == "model_response" else fact


def refusal(worker: Worker, error: InvalidValue) -> Fault:
    """What is recorded in place of a proposal that is not admitted."""
    return {"type": "fault", "code": "error", "message": f"the {worker} Lambda's proposal was refused: {error}"}


def _problems(step: Step, worker: Worker, fact: WorkerFact) -> Iterator[str]:
    if "branch" in fact:
        yield "it names a branch"
    match fact["type"]:
        case "model_response":
            if fact["model"] != step.stage.model:
                yield "it names a model that is not the stage's"
            # One call too many is for policy to explain to the model. A body's `generate` offers no tools.
            yield from _of_calls(fact["calls"], range(1 if step.lane.pending else limits.CALLS_IN_BATCH + 2))
        case "proposed":
            yield from _of_proposal(step, fact["proposal"])
        case "fault":
            if fact["code"] != "error" or (worker == "stage" and fact.keys() != {"type", "code", "message"}):
                yield "it reports a fault that is not its own"


def _of_calls(calls: list[ProposedCall], counts: range) -> Iterator[str]:
    if len(calls) not in counts:
        yield f"it makes {len(calls)} calls"
    if any("id" in call for call in calls):
        yield "it chooses a call's id"


def _of_proposal(step: Step, proposal: CodeProposal) -> Iterator[str]:
    if step.lane.awaits("settle") != (proposal["kind"] == "settled"):
        yield "it is not what the stage Lambda was asked for"
    if proposal.get("memo", {}).keys() - _COLLECTORS_MEMO:
        yield "it writes the memo of a runbook"
    if not step.kind.collects and proposal.keys() & {"memo", "heard", "missing"}:
        yield "it collects slots in a stage that has none"
    if any(note["kind"] == "say" and not isinstance(note["value"], str) for note in proposal.get("notes", [])):
        yield "it says something that is not text"
    match proposal["kind"]:
        case "request":
            yield from _of_request(step, proposal)
        case "exit" if proposal["exit"] not in ("completed", "pop") and not isinstance(proposal["value"], str):
            yield "its exit has no stage or reason"
        case "fallback" if proposal["edge"] not in _FALLBACKS:
            yield "it takes an edge that only policy may"
        case "settled" if proposal.keys() - {"kind", "value", *["state"] * bool(step.stage.save_as)}:
            yield "it does more than settle the answer"


def _of_request(step: Step, proposal: Requesting) -> Iterator[str]:
    request = proposal["request"]
    is_free = step.kind.collects and request["kind"] == "generate"  # reading a reply, or phrasing a question
    if proposal.get("turns", 1) < 1 and not is_free:
        yield "it does not count its turn"
    match request["kind"]:
        case "calls":
            yield from _of_calls(request.get("calls", []), range(1, limits.CALLS_IN_BATCH + 1))
        case "generate" if all(each in step.run.files for each in request.get("files", ())):
            pass
        case "signal" if request["name"] in step.stage.signals and request.get("seconds", 0) <= MAX_WAIT:
            pass
        case "undo" if step.stage.undoes:
            pass
        case "ask" if "question" in request and not request.keys() & {"idle", "value"}:
            pass
        case "sleep" if request["seconds"] <= MAX_WAIT and "until" not in request:
            pass
        case _:
            yield "it makes a request that a body cannot"


def fits(value: Any, hint: Any) -> bool:
    """Whether JSON data is exactly of a type of the journal's: no field is missing, and none is unknown."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return True
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in inner)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin is list:
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, inner[1]) for each in value.values())
    if is_typeddict(hint):
        fields = _fields(hint)
        complete = isinstance(value, dict) and hint.__required_keys__ <= value.keys() <= fields.keys()
        return complete and all(fits(each, fields[name]) for name, each in value.items())
    if hint in (int, float):
        return type(value) in (int, hint) and 0 <= value <= _LARGEST
    return hint in (str, bool, NoneType) and type(value) is hint


@cache
def _fields(shape: type) -> dict[str, Any]:
    return get_type_hints(shape)
