"""`ForEach`: a few lanes run one agent, and each takes the list's next item when it has answered its last."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stepward import limits
from stepward.engine.gates import state_field
from stepward.engine.prompt import fill
from stepward.engine.proposals import settle
from stepward.engine.step import Route, Step
from stepward.errors import InvalidValue
from stepward.formats import dumps
from stepward.journal.facts import ItemBegan
from stepward.journal.state import Lane
from stepward.kinds.parallel import Parallel
from stepward.ledger import sha256


class ForEach(Parallel):
    needs_message = False

    def branch_or_join(self, step: Step) -> Route | None:
        """An operator may have changed the list meanwhile, so it is the list that says what is left."""
        try:
            items = _items(step)
        except InvalidValue as error:
            return step.fall_back("on_error", str(error))
        first = list(islice(_unanswered(step, items, 0), step.stage.concurrency))
        if not first:
            return settle(step, [_answers(step)[fact["key"]] for fact in _beginnings(step, items, 0)])
        lanes = [f"{step.stage.branches[0].name}#{number}" for number in range(len(first))]
        step.add({"type": "branched", "branches": lanes, "items": len(items)})
        for lane, fact in zip(lanes, first, strict=True):
            step.on(lane).add(fact)
        return "branches"

    def branch_answered(self, step: Step, value: Any) -> Route | None:
        run, progress = step.run, step.run.main.items
        assert progress is not None and step.lane.item is not None
        kept = {name: each for name, each in run.state.items() if name != step.on("").stage.save_as}
        if len(dumps([kept, *progress["answers"].values(), value]).encode()) > limits.STATE_BYTES:
            return step.fall_back("on_error", f"with the answers so far, the state is over {limits.STATE_BYTES} bytes")
        step.add({"type": "item_answered", "index": step.lane.item, "value": value})
        try:
            fact = next(_unanswered(step, _items(step), progress["next"]), None)
        except InvalidValue:
            fact = None
        if fact is None:
            return super().branch_answered(step, None)
        step.add(fact)
        return None

    def label(self, lane: Lane) -> str:
        return f"the item at index {lane.item}"


def _items(step: Step) -> list[Any]:
    stage = step.on("").stage
    where = f"stage {stage.name!r} works through {stage.items!r}"
    try:
        items = state_field(step.run.state, stage.items or "")
    except KeyError:
        raise InvalidValue(f"{where}, which is not set") from None
    if not isinstance(items, list):
        raise InvalidValue(f"{where}, which is not a list")
    if len(items) > limits.ITEMS:
        raise InvalidValue(f"{where}, which has {len(items)} items: the limit is {limits.ITEMS}")
    return items


def _answers(step: Step) -> dict[str, Any]:
    return step.run.main.items["answers"] if step.run.main.items else {}


def _basis(step: Step) -> str:
    """A hash of what the agent can know of the state: by its instructions, or by a tool's context."""
    stage, state = step.on("").stage, step.run.state
    (agent,) = stage.branches
    if any(step.manifest.tools[name]["takes_context"] for name in agent.tools):
        return sha256(dumps(state))
    return sha256(fill(step.manifest.instructions.get(f"{stage.name}.{agent.name}", ""), state))


def _beginnings(step: Step, items: list[Any], start: int) -> Iterator[ItemBegan]:
    """An answer is kept under its key, so it stands only for the same item, place and basis."""
    basis = _basis(step)
    for index in range(start, len(items)):
        item = items[index]
        text = item if isinstance(item, str) and item.strip() else dumps(item)  # no provider takes a blank message
        yield ItemBegan(type="item_began", index=index, key=f"{index}:{sha256(basis + dumps(item))[:12]}", text=text)


def _unanswered(step: Step, items: list[Any], start: int) -> Iterator[ItemBegan]:
    return (fact for fact in _beginnings(step, items, start) if fact["key"] not in _answers(step))
