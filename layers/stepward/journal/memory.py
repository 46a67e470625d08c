"""What a lane remembers: its conversation, what its body has been told, and its memo."""

from typing import Any, Literal, NotRequired, TypedDict

from stepward.definition.nodes import Check, CheckType, Evidence
from stepward.formats import Json, only
from stepward.journal.calls import ProposedCall, Result


class ShownResult(TypedDict):
    call_id: str
    text: str
    is_error: bool


class File(TypedDict):
    """A PDF or an image. Its bytes are kept beside the journal, under their hash."""

    name: str
    media_type: str
    size: int
    sha256: str


class Signal(TypedDict):
    name: str
    data: Any


class Message(TypedDict):
    role: Literal["user", "assistant", "tool"]
    text: NotRequired[str]
    calls: NotRequired[list[ProposedCall]]
    results: NotRequired[list[ShownResult]]
    files: NotRequired[list[File]]
    extra: NotRequired[Any]
    #: The kit wrote it to the model, in the user's place.
    note: NotRequired[bool]


class Replayed(TypedDict):
    """How a replay knows a request again, and names it if it does not."""

    digest: str
    what: str
    #: A typed answer is validated as an agent's is. Without this, it was left to pydantic.
    strict: NotRequired[bool]


class Round(TypedDict):
    request: Replayed
    result: Any
    #: How many notes the body had made by then.
    notes: int
    #: If a reply brought files: how many the run had with them.
    files: NotRequired[int]


def results_of(done: Round) -> list[Result]:
    """Those of its calls. Any other request has none."""
    return done["result"] if isinstance(done["result"], list) else []


def had_effect(done: Round) -> bool:
    has_undone = isinstance(done["result"], dict) and bool(done["result"].get("undone"))
    return has_undone or any(result.get("happened") for result in results_of(done))


def signals_in(rounds: list[Round]) -> list[Signal]:
    results = (done["result"] for done in rounds)
    return [only(Signal, result) for result in results if isinstance(result, dict) and "data" in result]


def failed_harmlessly(done: Round) -> bool:
    return any(result["status"] != "ok" for result in results_of(done)) and not had_effect(done)


class Note(TypedDict):
    """Something that a body said or read without waiting."""

    kind: Literal["say", "now", "uuid"]
    value: Any


class Items(TypedDict):
    """How far a stage has got through its list."""

    count: int
    #: By each item's index and hash, so that an answer is for one item in one place.
    answers: dict[str, Any]
    #: No lane has yet taken an item from here on.
    next: int


class Happened(TypedDict):
    """A call that had an effect."""

    call_id: str
    name: str


class Reversal(Happened):
    """The call that undoes it."""

    undo: str
    args: Json


class Undoing(TypedDict):
    """Each list is newest first."""

    left: list[Reversal]
    undone: list[Happened]
    #: The newest effect that has no undo, and all before it.
    in_place: list[Happened]


class CheckResult(TypedDict):
    id: str
    kind: CheckType
    summary: str
    evidence: Evidence
    blocking: bool
    passed: bool
    detail: str


class Move(TypedDict):
    to: str
    attempt: int
    note: str
    confirmed: bool
    #: When the execution began in which it was asked for.
    since: float
    results: list[CheckResult]


class RunningCheck(TypedDict):
    id: str
    #: What a report on it must name.
    ask: str


class Memo(TypedDict, total=False):
    """The working memory of one visit. Each kind of stage uses its own keys."""

    # A collecting stage's:
    begun: bool
    asked: str | None
    question: str
    awaits: Literal["reply", "extraction", "phrasing"]
    #: What goes before a question that is being phrased.
    preface: str
    #: Slots to ask for although they are not missing.
    again: list[str]
    #: A digression's values for slots that belong to another stage.
    own: Json
    #: The body may run.
    done: bool

    # A runbook node's:
    #: The results of `in_hook`.
    entry: list[CheckResult]
    move: Move
    running: RunningCheck
    #: Moves asked for, by target, in the execution that began at `since`.
    attempts: dict[str, int]
    since: float
    #: The checks that the worker has added, and what they are based on.
    dynamic: list[Check]
    basis: Any
