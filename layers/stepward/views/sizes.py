"""Keeps an answer within what a Lambda may send, by cutting long values to marked excerpts."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Any

from stepward.formats import Json, dumps
from stepward.journal.history import excerpt
from stepward.limits import ANSWER_BYTES
from stepward.views import responses

#: A value of no more than this is never cut.
LONG_BYTES = 4000
#: The most that one byte of JSON text can become on its way out.
SWELLING = 7
_EXCERPT_BYTES = 1500
#: About what the mark of a cut takes.
_MARK_BYTES = 100

#: An object of an answer, and one of its fields.
Place = tuple[Any, str]


class Unread(str):
    """The excerpt of a value that is still in storage. `size` is that of the whole."""

    size: int


#: Gives the whole values, in order.
Read = Callable[[Sequence[Any]], Iterable[Any]]


def sent_bytes(value: Any) -> int:
    """The most that it adds to a Lambda's response, where it is JSON inside JSON, and either may be all ASCII."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + text.count('"') + text.count("\\")


def as_excerpt(value: Any, room: int = _EXCERPT_BYTES) -> str:
    """Text, whatever the value is."""
    text = value if isinstance(value, str) else dumps(value)
    chars = max(0, room - _MARK_BYTES)
    while chars and (size := sent_bytes(text[:chars])) > room - _MARK_BYTES:
        chars = chars * (room - _MARK_BYTES) // size
    return excerpt(text, chars)


def shortened(value: Any, room: int = LONG_BYTES) -> Any:
    """An object stays an object, and its short fields stay whole: an amount is not lost behind a long note."""
    if sent_bytes(value) <= room:
        return value
    if not isinstance(value, dict) or room < 3 * _MARK_BYTES:
        return as_excerpt(value, min(room, _EXCERPT_BYTES))
    sizes = {name: sent_bytes({name: item}) for name, item in value.items()}
    kept: Json = {}
    room -= _MARK_BYTES
    for count, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = min(room, max(room // (len(sizes) - count), 2 * _MARK_BYTES)) - sent_bytes({name: 0})
        if share < _MARK_BYTES:
            break
        kept[name] = shortened(value[name], share)
        room -= sent_bytes({name: kept[name]})
    left_out = {"...": f"[truncated: {len(value) - len(kept)} more fields]"} if len(kept) < len(value) else {}
    return {name: kept[name] for name in value if name in kept} | left_out


def fit_approval(view: responses.Approval, room: int = ANSWER_BYTES) -> responses.Approval:
    view = view.copy()
    _fit(view, _of_approval(view), room)
    return view


def fit_run(view: responses.Run, read: Read) -> responses.Run:
    """What is being decided comes first, then how the run stands, then the newest of its past."""
    approvals = view["pending_approvals"]
    least = accumulate(sent_bytes(fit_approval(each, 0)) for each in approvals)
    view["pending_approvals"] = approvals[: sum(1 for _ in takewhile(lambda size: size < ANSWER_BYTES // 3, least))]
    places: list[Place] = [(view.get("pending_confirmation", {}), name) for name in ("question", "args")]
    places += [place for each in view["pending_approvals"] for place in _of_approval(each)]
    places += [(view, name) for name in ("error", "result", "state", "slots", "node")]
    places += [(each, "content") for each in (*reversed(view["messages"]), *reversed(view["remarks"]))]
    places += [(each, name) for each in reversed(view["tool_results"]) for name in ("name", "args", "data")]
    _fit(view, places, ANSWER_BYTES - _MARK_BYTES, read)
    if len(view["pending_approvals"]) < len(approvals):
        view["truncated"] = True
    return view


def fitting(items: Iterable[Any]) -> Iterator[Any]:
    """As many as a page has room for, and at least the first."""
    room = ANSWER_BYTES
    for count, item in enumerate(items):
        room -= sent_bytes(item) + 1
        if count and room < 0:
            return
        yield item


def _of_approval(view: responses.Approval) -> list[Place]:
    return [(view, name) for name in ("args", "reason", "evidence", "edits", "comments", "files")]


def _fit(answer: object, places: Iterable[Place], room: int, read: Read = lambda unread: ()) -> None:
    """Cut every long value, and then put back each that there is room for, in the order of `places`."""
    long = []
    for holder, name in places:
        whole = holder.get(name)
        if (size := whole.size if isinstance(whole, Unread) else sent_bytes(whole)) > LONG_BYTES:
            holder[name] = _cut(name, whole)
            long.append((holder, name, whole, size - sent_bytes(holder[name])))
    room -= sent_bytes(answer) + len(long) * sent_bytes({"truncated": True}) if long else 0
    unread: list[Place] = []
    for holder, name, whole, more in long:
        if more > room:
            holder["truncated"] = True
            continue
        holder[name], room = whole, room - more
        unread += [(holder, name)] if isinstance(whole, Unread) else []
    for (holder, name), whole in zip(unread, read([holder[name] for holder, name in unread]), strict=True):
        holder[name] = whole


def _cut(name: str, value: Any) -> Any:
    """A field keeps the type that the OpenAPI document gives it."""
    if isinstance(value, Unread):
        return str(value)
    if name in ("edits", "evidence", "comments", "files"):
        return [{field: shortened(item, LONG_BYTES // 8) for field, item in each.items()} for each in value[-4:]]
    return as_excerpt(value) if name in ("data", "result") else shortened(value)
