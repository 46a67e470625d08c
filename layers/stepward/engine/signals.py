"""Signals: what other systems tell a run. Each is kept until a body asks for it, and is then given once."""

from stepward import limits
from stepward.engine.gates import reachable
from stepward.engine.step import Route, Step
from stepward.errors import Conflict, NotFound
from stepward.journal.proposals import WaitFor
from stepward.values.hints import did_you_mean


def require_wanted(step: Step, name: str) -> None:
    """Refuse a signal that could never be given to a stage. A failed run may yet be resumed, so it takes them."""
    run, graph = step.run, step.graph
    known = [signal for stage in graph.stages for signal in stage.signals]
    if name not in known:
        detail = f"no stage of {graph.name} waits for a signal {name[:80]!r}{did_you_mean(name, known)}"
        raise NotFound("unknown_signal", detail)
    end = run.ending or run.closing
    if end and end["status"] != "failed" and not run.closes_to_clean_up:
        raise Conflict("run_ended", "the run has ended")
    here = (run.main.stage, *(frame["stage"] for frame in run.stack))
    if not any(name in graph.by_name[ahead].signals for stage in here for ahead in reachable(graph, stage)):
        raise Conflict("signal_too_late", f"the run is past the last stage that waits for {name!r}")
    is_awaited = run.main.awaits("signal") and run.main.pending and run.main.pending.get("name") == name
    if len(run.signals) >= limits.SIGNALS_KEPT + bool(is_awaited):  # others must not crowd out the one that is due
        detail = f"a run keeps {limits.SIGNALS_KEPT} signals that it has not yet asked for: send it again later"
        raise Conflict("too_many_signals", detail)


def receive(step: Step, request: WaitFor) -> Route | None:
    """One that was stored is given, however late policy comes to look."""
    if signal := next((each for each in step.run.signals if each["name"] == request["name"]), None):
        step.add({"type": "fulfilled", "result": signal})
        return None
    until = step.deadline("signal", request.get("seconds", step.stage.timeout))
    if step.now < until:
        return step.wait("signal", until)
    return step.fall_back("on_timeout", f"the signal {request['name']!r} did not come in time")
