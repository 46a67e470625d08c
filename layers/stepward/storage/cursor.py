"""The cursor: all that travels between the machine's states. It holds ids and routing fields, never text."""

from typing import Required, TypedDict


class CallRef(TypedDict):
    tool: str
    run_id: str
    call_id: str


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
    #: What a worker's Task was caught with.
    error: dict[str, str]
    #: What any other Task was caught with.
    caught: dict[str, str]
