"""What a model or a stage's code proposes, and the requests that policy carries out for them."""

from typing import Any, Literal, NotRequired, TypedDict

from stepward.formats import Json
from stepward.journal.calls import ProposedCall
from stepward.journal.memory import File, Memo, Note, Replayed

Stop = Literal["end", "cut", "malformed"]


class _Request(TypedDict):
    #: Only on a request that a body made.
    replayed: NotRequired[Replayed]


class RunCalls(_Request):
    kind: Literal["calls"]
    #: Once the request is accepted, they are the lane's batch instead.
    calls: NotRequired[list[ProposedCall]]


class Generate(_Request):
    kind: Literal["generate"]
    prompt: str
    system: NotRequired[str]
    schema: NotRequired[Json]
    files: NotRequired[list[File]]


class Ask(_Request):
    kind: Literal["ask"]
    question: NotRequired[str]
    sensitive: NotRequired[bool]
    #: A chat waits in case the user has more to say. Without a `value`, it has no answer to go on with.
    idle: NotRequired[bool]
    value: NotRequired[Any]


class Sleep(_Request):
    kind: Literal["sleep"]
    seconds: float
    until: NotRequired[float]


class WaitFor(_Request):
    kind: Literal["signal"]
    name: str
    #: Without it, the stage's `timeout`.
    seconds: NotRequired[float]


class Undo(_Request):
    """Policy works out the calls, so a body can neither choose them nor hide that one has failed."""

    kind: Literal["undo"]


class Settle(_Request):
    """Have the author's code reduce an answer, or check the state that it is saved to."""

    kind: Literal["settle"]
    value: Any


class SignOff(_Request):
    """Have people approve, with no call behind it."""

    kind: Literal["manual"]


Request = RunCalls | Generate | Ask | Sleep | WaitFor | Undo | Settle | SignOff


class Progress(TypedDict, total=False):
    """What any proposal of a stage's code may bring with it."""

    notes: list[Note]
    say: list[str]
    heard: str
    state: Json
    slots: Json
    missing: list[str]
    memo: Memo


class Requesting(Progress):
    kind: Literal["request"]
    request: Request
    turns: NotRequired[int]


class Exiting(Progress):
    kind: Literal["exit"]
    exit: Literal["to", "digress", "pop", "completed", "rejected", "failed"]
    value: Any


class Settled(Progress):
    kind: Literal["settled"]
    value: Any


class Diverging(Progress):
    kind: Literal["diverged"]
    message: str


class FallingBack(Progress):
    kind: Literal["fallback"]
    edge: str
    message: str


class Reply(TypedDict):
    """A model's. Its calls are the lane's batch."""

    kind: Literal["response"]
    text: str
    stop: Stop


class Failure(TypedDict):
    kind: Literal["fault"]
    code: str
    message: str


CodeProposal = Requesting | Exiting | Settled | Diverging | FallingBack
Proposal = CodeProposal | Reply | Failure
