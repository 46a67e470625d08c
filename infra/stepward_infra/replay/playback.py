"""One run, taken through its recorded beats and compared as it goes.

Each beat sets the clock. A request is made again. A worker's Task is let through, with what it proposed then to hand.
For a step of policy, the lane's Tasks are let through until it has had as many events as it had then. So the machine's
own retries and wake-ups need not recur, and a cancel or a pause still finds the run where it found it.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from stepward import ledger
from stepward.client import ApiError
from stepward.formats import Json
from stepward.journal.fold import fold
from stepward.journal.state import Lane, Run
from stepward.models.protocol import Model, ModelRequest
from stepward.storage.runs import Runs
from stepward_infra.replay.cloud import ReplayCloud, Task
from stepward_infra.replay.events import Event, Events, Kind
from stepward_infra.replay.outcomes import Difference, Outcome
from stepward_infra.replay.recording import WORKERS, Beat, Recording
from stepward_infra.replay.requests import REQUESTS, Request
from stepward_infra.replay.stand_ins import WITHHELD, Cue

T = TypeVar("T")

#: Tasks in a row, for one beat. A step of policy takes two or three.
_MOST_TASKS = 200
_CALL_ID = re.compile(r"\bc\d+_\d+(?:_[0-9a-f]{8})?(?:-[0-9a-z]+)*")


class _Halt(Exception):
    """The outcome says why."""


@dataclass(frozen=True)
class Turn:
    """A recorded reply, the request that today's files make of the history before it, and today's model."""

    event: Event
    request: ModelRequest
    model: Model | None


class Playback:
    def __init__(self, cloud: ReplayCloud, recording: Recording, parent: "Playback | None", *, live: bool) -> None:
        run_id = recording.run.run_id
        self.recording, self.outcome = recording, Outcome(run_id, recording.run.workflow)
        self.is_over = False
        #: Kept only if `live`.
        self.turns: list[Turn] = []
        #: Whether it has been held to a key or a limit that runs share.
        self.shares_limits = False
        self._cloud, self._parent, self._live, self._runs = cloud, parent, live, Runs(cloud.aws)
        #: The recorded run as of the latest request, and the replayed one with its records and events.
        self._then, self._now, self._records, self._events = Run(run_id), Run(run_id), list[ledger.Record](), Events()
        #: The replay's id for each recorded call and approval of the family.
        self._ids: dict[str, str] = parent._ids if parent else {}
        self._tools: dict[str, Task] = {}
        self._beat = recording.records[0]
        self._turned_down = ""

    def play(self, beat: Beat, *, is_last: bool) -> None:
        self._beat = beat.record
        try:
            self._play(beat)
            for lane in list(self.recording.events.lanes) if is_last else ():
                self._catch_up(lane, self.recording.run.seq)
        except _Halt:
            is_last = True
        if is_last:
            self.is_over = True
            self._cloud.abandon(self._now)

    def leaves_effects_out(self) -> bool:
        """Whether it might have gone on to calls with effects, which no limit has counted."""
        lanes, seen, results = self.recording.events.lanes, self._events.lanes, self.recording.results
        unplayed = (event for lane, events in lanes.items() for event in events[max(0, len(seen[lane]) - 1) :])
        calls = {event.fact["call_id"] for event in unplayed if event.kind == "call"} - {self._turned_down}
        is_cut_short = self.outcome.result != "same" and not self._now.ending
        return is_cut_short and any("amounts" in results.get(call_id, {}) for call_id in calls)

    def _play(self, beat: Beat) -> None:
        kind, lane, seq = beat.record["type"], beat.record["branch"], beat.record["seq"]
        has_events = self.recording.due(lane, seq) > self.recording.due(lane, seq - 1)
        if beat.fact("restarted").get("migrated"):
            self._stop("the run moved to another definition, and the files of the one before were not recorded")
        if kind in REQUESTS:
            self._ring_changed_deadlines(beat.at)
        self._cloud.time.moment = beat.at
        if kind in REQUESTS:
            self._request(beat)
        elif kind in WORKERS:
            if (fact := beat.fact("proposed", "model_response", "fault")) and (has_events or kind == "stage"):
                self._work(lane, fact)
        elif kind not in ("policy", "ending", "sweeper"):
            self._stop(f"this release cannot play a record of the type {kind!r}")
        elif (closing := beat.fact("closing")) and closing["status"] == "failed" and not beat.fact("routed"):
            self._runs.abandon(self._now.run_id, self._now.epoch, closing["code"], closing["message"], kind)
            self._take_in()
        elif fault := self._lambda_fault(beat):
            self._stop(f"{fault}, so its answer was not recorded")
        elif has_events:
            self._catch_up(lane, seq)
        elif (woken := self._now.lanes.get(lane)) and woken.wait and not self._is_asleep(woken):
            self._push(lane)  # woken for another lane's sake

    def _lambda_fault(self, beat: Beat) -> str:
        events = self.recording.events.lanes[beat.record["branch"]]
        fault = beat.fact("fault")
        return fault["message"] if fault and any(event.fact == fault for event in events) else ""

    # Requests

    def _request(self, beat: Beat) -> None:
        for record in self.recording.records[self._then.seq + 1 : beat.record["seq"]]:
            fold(self._then, record)
        request = Request(self._cloud, beat, self._then, self._now, self._ids)
        if beat.record["type"] == "fork":
            request.forked_at = self._fork_point(beat.fact("inherited"))
        if not self._now.exists:
            self._runs.vault.deposit(self.recording.run.root, dict.fromkeys(self.recording.tokens, WITHHELD))
        cue = self._cloud.world.cue = Cue()
        try:
            request.make()
        except ApiError as error:
            self._heed(cue)
            self._differ("request", REQUESTS[beat.record["type"]][1], f"refuses that ({error.detail})")
        self._heed(cue)
        self._take_in()

    def _fork_point(self, inherited: Json) -> int:
        """The replayed parent's record that stands where the recorded one did."""
        parent, seq = self._parent, inherited["seq"]
        if not parent or [record["hash"] for record in parent.recording.records[seq : seq + 1]] != [inherited["hash"]]:
            self._stop(f"it is a fork of {inherited['run_id']}, whose ledger was not given")
        if parent.outcome.result != "same":
            self._stop(f"it is a fork of {inherited['run_id']}, which did not replay to its end")
        place, places = list(parent.recording.places())[seq], list(Recording(parent._records).places())
        return places.index(place) if place in places else max(n for n, at in enumerate(places) if at[0] <= place[0])

    def _ring_changed_deadlines(self, moment: float) -> None:
        """A wait that today's files end sooner ends before the request comes."""
        for lane in [lane for lane in self._now.live_lanes() if lane.wait] if self._now.exists else ():
            until = lane.wait["until"] if lane.wait else moment
            if until < moment and round(until, 3) not in self.recording.deadlines:
                self._cloud.time.moment = until + 0.001
                self._push(lane.branch)

    # Tasks

    def _work(self, lane: str, fact: Json) -> None:
        worker, due = self._beat["type"], self.recording.due(lane, self._beat["seq"])
        for _ in range(_MOST_TASKS):
            if len(self._events.lanes[lane]) >= due + (worker == "stage"):
                return
            done = self._push(lane, fact)
            if not done or (done[0] == worker and (done[1].is_taken or fact.get("cached"))):
                return

    def _catch_up(self, lane: str, seq: int) -> None:
        for _ in range(_MOST_TASKS):
            if len(self._events.lanes[lane]) >= self.recording.due(lane, seq):
                return
            if not self._push(lane):
                self._differ_from(self._expected(lane), self._standing(lane), "wait")
        self._stop("the run took step after step, and got no further")

    def _standing(self, name: str) -> str:
        lane = self._now.lanes.get(name, self._now.main)
        if lane.wait and not self._now.ending:
            return f"still waits for {lane.wait['reason']}, until {ledger.timestamp(lane.wait['until'])}"
        return "does nothing more"

    def _is_asleep(self, lane: Lane) -> bool:
        return bool(lane.route and lane.route["route"] == "wait" and self._now.last_input <= lane.step)

    def _movable(self, wanted: str) -> Lane | None:
        """The lane that is wanted; or if the machine is not in that one, another that must go first."""
        run = self._now
        lanes = list(run.live_lanes())
        if lanes and run.main.route and run.main.route["route"] == "branches":
            stopped = ("stop", "joined")
            lanes = [lane for lane in lanes[1:] if not (lane.route and lane.route["route"] in stopped)] or lanes[:1]
        else:
            lanes = lanes[:1]
        moment = self._cloud.time.moment
        lanes = [lane for lane in lanes if lane.branch == wanted] or lanes
        return next((e for e in lanes if not self._is_asleep(e) or (e.wait and e.wait["until"] <= moment)), None)

    def _push(self, wanted: str, proposed: Json | None = None) -> tuple[str, Cue] | None:
        """Let one Task through, and compare what comes of it. Returns its function, unless nothing can move."""
        cloud, run = self._cloud, self._now
        if not (lane := self._movable(wanted)):
            return None
        for call in lane.calls_in("dispatched"):
            if (run.run_id, call["id"]) not in cloud.world.results:
                self._stop(f"the result of {call['name']} was not recorded")

        def held() -> Task | None:
            return next((t for t in cloud.lambdas.held[run.run_id] if not t.call_id and t.lane(run) is lane), None)

        if self._is_asleep(lane) and self._await(lambda: held() or cloud.time.is_parked(run, lane)) is True:
            cloud.time.time_out(run, lane)
        task, expected = self._await(held), self._expected(lane.branch)
        cue = cloud.world.cue = Cue(tokens=self.recording.tokens)
        if task.function == "model" and expected and expected.kind == "turn":
            cue.fact = expected.fact
        elif task.function == self._beat["type"] == "stage" and lane.branch == wanted:
            cue.fact = proposed or {}
        cloud.lambdas.open(run.run_id, task)
        task.done.wait()  # not by `_await`: until its records are read, the Tasks that follow it would look stale
        self._heed(cue)
        if cue.asked and not (expected and cue.fact):
            self.outcome.stopped = "the model's reply was not recorded"
            self._differ_from(expected, "asks the model", "turn")
        if cue.asked and expected and self._live:
            self.turns.append(Turn(expected, *cue.asked))
        if task.function == "policy":
            self._take_in()
        return task.function, cue

    def _await(self, found: Callable[[], T | None]) -> T:
        """Meanwhile, a tool with a recorded result may run, and so may a Task that will find the run gone on."""
        gates, run = self._cloud.lambdas, self._now

        def look() -> T | None:
            for task in list(gates.held[run.run_id]):
                if (run.run_id, task.call_id) in self._cloud.world.results:
                    self._tools[task.call_id] = task
                    gates.open(run.run_id, task)
                elif task.lane(run) is None:
                    gates.open(run.run_id, task, refuse=bool(task.call_id))
            return found()

        with gates.changed:
            answer = gates.changed.wait_for(look, self._cloud.timeout)
        return answer or self._stop(f"the state machine did nothing for {self._cloud.timeout:g} seconds")

    def _heed(self, cue: Cue) -> None:
        self.outcome.leaves_out(*cue.not_compared)
        if cue.missing:
            self._stop(cue.missing)

    # Comparing

    def _expected(self, lane: str, back: int = 0) -> Event | None:
        events, index = self.recording.events.lanes[lane], len(self._events.lanes[lane]) - back
        return events[index] if index < len(events) else None

    def _take_in(self) -> None:
        """Compare the records that have been written. Each call that they send gets its recorded result at once."""
        run, sent = self._now, list[str]()
        records = list(self._runs.journal.records(run.run_id, run.seq))
        for record in records:
            fold(run, record)
        self._records += records
        for lane, event in (each for record in records for each in self._events.read(record)):
            expected = self._expected(lane, back=1)
            self.shares_limits |= any(each["scope"] != "run" for each in event.fact.get("reserves", ()))
            if not (expected and self._is_same(expected, event)):
                self._report(expected, event)
            if self._live and event.fact.get("cached"):
                self.outcome.leaves_out("turns that the stage's cache answers")
            self._ids.update(zip(expected.ids, event.ids, strict=True))
            if event.kind == "call" and (result := self.recording.results.get(expected.fact["call_id"])):
                self._compare_options(expected, result)
                self._cloud.world.results[run.run_id, event.fact["call_id"]] = result
                sent.append(event.fact["call_id"])
        self._await(lambda: all(each in self._tools and self._tools[each].done.is_set() for each in sent))

    def _compare_options(self, call: Event, result: Json) -> None:
        """A stand-in answers at once, and alike on every try, so it shows nothing of today's timeout and effect."""
        tool = self._cloud.deployment.compiled.manifests[self.outcome.workflow].graph.tool(call.fact["name"])
        where, tries, is_once = (call.seq, call.stage), result.get("tries"), tool.effect == "once"
        if (seconds := result.get("ms", 0) / 1000) > tool.timeout:
            self._differ("call", f"{call}, for {seconds:g} seconds", f"cuts it off after {tool.timeout} seconds", where)
        if tries == 1 and not is_once and result["call_id"] not in self.recording.given_up:
            now = f'runs it again, as its effect is "{tool.effect}"'
            self._differ("call", f"{call} once, and its outcome is unknown", now, where)
        if tries and tries > 1 and is_once:
            self._differ("call", f"{call} {tries} times", 'runs it once, as its effect is "once"', where)
        if is_once and "status" in result and result.get("effect") != "once":
            self.outcome.leaves_out(f"whether {tool.name} needed more than the one try that it now gets")

    def _is_same(self, then: Event, now: Event) -> bool:
        """As text, in which true is not 1. A call's id may be quoted, as by `self.undo`."""
        old, new = (json.dumps(each.gist, sort_keys=True) for each in (then, now))
        return new in (old, _CALL_ID.sub(lambda found: self._ids.get(found[0], found[0]), old))

    def _report(self, then: Event | None, now: Event) -> NoReturn:
        kind = now.kind
        if then and then.kind == kind == "verdict" and then.fact["type"] == now.fact["type"] == "decision":
            is_same_verdict = then.fact["decision"] == now.fact["decision"]
            kind = "call" if is_same_verdict or then.fact["name"] != now.fact["name"] else kind
            self._turned_down = then.fact["call_id"] if now.fact["decision"] == "reject" else ""
        if now.kind in ("verdict", "call") and self._now.has_calls_in_flight and now.fact.get("decision") == "allow":
            self.outcome.stopped = f"the result of {now.fact['name']} was not recorded"
        self._differ_from(then, str(now), kind)

    def _differ_from(self, then: Event | None, now: str, kind: Kind) -> NoReturn:
        if then:
            self._differ(kind, str(then), now, (then.seq, then.stage))
        self._differ(kind, "does nothing more", now)

    def _differ(self, kind: Kind, then: str, now: str, where: tuple[int, str] | None = None) -> NoReturn:
        self.outcome.result = "differs"
        self.outcome.difference = Difference(kind, *where or (self._beat["seq"], self._beat["stage"]), then, now)
        raise _Halt

    def _stop(self, why: str) -> NoReturn:
        self.outcome.result, self.outcome.stopped = "stopped", f"at record {self._beat['seq']}: {why}"
        raise _Halt
