"""What the journal holds for invariants: the evidence that calls give and rest on, and what they reserve."""

from typing import Any, Literal, NotRequired, TypedDict

from stepward.formats import Json

#: A call's numeric arguments by dotted name, as exact decimals.
Amounts = dict[str, str]


class Ran(TypedDict):
    count: int
    totals: Amounts


class Attests(TypedDict):
    """A call's result is to be evidence."""

    invariant: str
    #: A hash of the `same` arguments, and of what the invariant asks of evidence.
    key: str
    paths: list[str]


class Evidence(TypedDict):
    """The latest finished call that attests to a key."""

    call_id: str
    #: When it was sent to its tool.
    at: float
    #: What is at each path of its result. None if it has no result from its tool.
    values: dict[str, list[Any]] | None
    #: The calls that have finished since it was sent, and rest on its key.
    used: Ran


class Shown(TypedDict):
    """Evidence, as the ledger records it and an approver sees it."""

    call_id: str
    name: str
    args: Json
    #: By path.
    result: Json
    at: float
    #: By `at_most` argument: what was left of its bound before this call.
    left: NotRequired[Amounts]


class Rests(TypedDict):
    """A call is bound by an `After`."""

    invariant: str
    key: str
    #: Of its `at_most` arguments.
    amounts: Amounts
    on: NotRequired[Shown]


class Reservation(TypedDict):
    """What a call takes of a `OncePer` or a `Limit`."""

    invariant: str
    #: "once" for a `OncePer`. For a `Limit`: its `per`, or "arguments".
    scope: str
    #: A hash of `per`, whose values may be cut short.
    key: str
    per: dict[str, str]
    amount: str
    #: What the key's sum may come to. It is raised, or None, where a person is asked about the breach.
    most: str | None
    within: float | None
    #: Whose key it is. There is none for `per="deployment"`.
    tenant: NotRequired[str]


class Reserved(TypedDict):
    """A call that was sent with reservations."""

    run_id: str
    call_id: str
    name: str
    reserves: list[Reservation]
    #: How often it has changed between counting and not: it counts while this is even.
    changes: int


class Past(TypedDict):
    """A call that rules may read."""

    call_id: str
    args: Json
    status: Literal["ok", "error", "unknown"]
    result: Any
    inherited: bool


class Notes(TypedDict, total=False):
    """What judging a call has found, beside its verdict. A call that nothing is declared about has none."""

    attests: list[Attests]
    evidence: list[Rests]
    reserves: list[Reservation]
    #: When it was first judged.
    judged_at: float
    #: For its owner to confirm.
    questions: list[str]
    #: A rule reads its tool's history.
    remembered: bool
