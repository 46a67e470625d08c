"""Notifications: functions that are told what a run is waiting for, and how it ended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepward.errors import DefinitionError

APPROVAL_EVENTS = ("approval_requested", "approval_reminder", "approval_escalated")
EVENTS = (*APPROVAL_EVENTS, "message", "paused", "ended")


@dataclass(frozen=True)
class HookEvent:
    """Delivered at least once: `event_id` is the same on each delivery. Fields of other events are None."""

    name: str
    event_id: str
    run_id: str
    workflow: str
    stage: str
    principal: str
    approval: Any = None
    callback_url: str | None = None
    message: str | None = None
    paused_for: str | None = None
    status: str | None = None
    result: Any = None
    error: Any = None
    #: The group that an approval has just been escalated to.
    escalated_to: str | None = None
    #: Empty for a run that has none.
    tenant: str = ""


@dataclass(frozen=True)
class Hook:
    """A function that `@on` has decorated. Calling it calls the function."""

    function: Callable[[HookEvent], Any]
    events: tuple[str, ...]

    def __call__(self, event: HookEvent) -> Any:
        return self.function(event)


def on(*events: str) -> Callable[[Callable[[HookEvent], Any]], Hook]:
    """Declare a hook in `functions/hooks.py`.

    Example:
        @on("approval_requested")
        def tell_finance(event):
            send_mail("Approve " + event.approval.name, event.callback_url)
    """
    if not events or any(event not in EVENTS for event in events):
        raise DefinitionError(f"@on takes one or more of {', '.join(map(repr, EVENTS))}")

    def declare(function: Callable[[HookEvent], Any]) -> Hook:
        if isinstance(function, Hook):
            return Hook(function.function, (*events, *function.events))
        return Hook(function, events)

    return declare
