"""What an open run is doing now."""

from collections.abc import Collection

from stepward.journal.state import Lane, Run, Wait
from stepward.ledger import timestamp
from stepward.views.responses import Activity


def activity_view(run: Run, finished: Collection[str] = (), asking: bool = False) -> Activity | None:
    """A tool's result reaches the journal only with the turn after it. So the caller may know more.

    Args:
        finished: The ids of dispatched calls whose tools have returned.
        asking: Such results have gone to a model.
    """
    if run.ending:
        return None
    lanes = [lane for lane in run.live_lanes() if not lane.outcome]
    calls = (call for lane in run.lanes.values() for call in lane.calls_in("dispatched"))
    waits = [_wait_view(lane, lane.wait) for lane in lanes if lane.wait]
    view = Activity(doing="working")
    if tools := [call["name"] for call in calls if call["id"] not in finished]:
        view = Activity(doing="tools", tools=tools)
    elif run.closing:
        pass
    elif asking or any(lane.route and lane.route["route"].partition(":")[0] == "model" for lane in lanes):
        view = Activity(doing="model")
    elif waits:
        view = min(waits, key=lambda each: (each.get("waiting_for") != run.paused_for, each["until"]))
    if items := run.main.items:
        view["items"] = {"done": len(items["answers"]), "count": items["count"]}
    if run.main.awaits("undo"):
        view["undoing"] = True
    if run.requested == "cancel":
        view["cancelling"] = True
    return view


def _wait_view(lane: Lane, wait: Wait) -> Activity:
    reason, until = wait["reason"], wait["until"]
    if reason == "sleep":
        return Activity(doing="sleeping", until=timestamp(until))
    if reason == "approval":  # the wait itself may end sooner, for a reminder
        until = min((each["approval"]["until"] for each in lane.open_approvals()), default=until)
    view = Activity(doing="waiting", waiting_for=reason, until=timestamp(until))
    if reason == "signal" and lane.pending and lane.pending["kind"] == "signal":
        view["signal"] = lane.pending["name"]
    return view
