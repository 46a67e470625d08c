"""The cursor: all that travels between the machine's states. It holds ids and routing fields, never text."""

from typing import Required, TypedDict


class CallRef(TypedDict):
    tool: str
    run_id: str
    call_id: str


class Child(TypedDict, total=False):
    """The Express execution that holds the cursor. It gives itself the `id`, and policy adds the rest."""

    id: Required[str]
    #: After this it begins no further turn.
    until: float
    is_new: bool


class Recovery(TypedDict):
    """An earlier child was lost in the middle of this step's route."""

    since: float
    #: How far the run had got, and how many children in a row were lost with it no further.
    progress: int
    losses: int


class Cursor(TypedDict, total=False):
    run_id: Required[str]
    epoch: Required[int]
    #: The `seq` of the policy record that sent this Task. It fences a late one.
    step: Required[int]
    branch: str
    resume: bool
    route: str
    #: The `seq` of a record for the hooks to announce.
    notify: dict[str, int]
    head: str
    ledger_head: str
    timeout: int
    calls: list[CallRef]
    #: A cursor for each lane of a stage that works through a list.
    lanes: list["Cursor"]
    child: Child
    recovery: Recovery
    #: What a worker's Task was caught with.
    error: dict[str, str]
    #: What any other Task was caught with.
    caught: dict[str, str]
