"""A local cloud that does nothing of its own accord: its clock stands still, and each Task waits to be let through."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from stepward.definition.graph import branch_of
from stepward.formats import Json
from stepward.journal.state import Lane, Run
from stepward.storage.machine import execution_arn
from stepward_infra.local.children import Children
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Faults
from stepward_infra.local.lambdas import Function, Invocation, Lambdas
from stepward_infra.local.timekeeper import Timekeeper, Wait
from stepward_infra.replay.stand_ins import Recorded, standing_in

#: Seconds, for any one step.
_PATIENCE = 120


@dataclass(eq=False)
class Task:
    function: str
    event: Json
    opened: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    is_refused: bool = False

    @property
    def call_id(self) -> str:
        return str(self.event.get("call", {}).get("call_id", ""))

    def lane(self, run: Run) -> Lane | None:
        """None once the run has gone on without it."""
        if self.call_id:
            sent = ((lane, call["id"]) for lane in run.live_lanes() for call in lane.calls_in("dispatched"))
            return next((lane for lane, call_id in sent if call_id == self.call_id), None)
        cursor = self.event["cursor"]
        branch = cursor.get("branch", "")
        if self.function == "policy" and branch_of(branch) != self.event.get("branch", ""):
            branch = self.event.get("branch", "")
        return run.lane_at(cursor["epoch"], branch, cursor["step"])


class Gates(Lambdas):
    """Holds each Task of policy, a worker or a tool."""

    def __init__(self, faults: Faults, finished: Callable[[Invocation], None]) -> None:
        super().__init__(faults, finished)
        #: By run, oldest first.
        self.held: defaultdict[str, list[Task]] = defaultdict(list)
        self._abandoned: set[str] = set()

    def invoke(self, arn: str, payload: bytes) -> tuple[bytes, bool]:
        name, event = self.functions[arn].name, json.loads(payload)
        run_id = (event.get("cursor") or event.get("call") or {}).get("run_id")
        if not run_id or name in ("wait", "hooks"):
            return super().invoke(arn, payload)
        task = Task(name, event)
        with self.changed:
            self.held[run_id].append(task)
            if run_id in self._abandoned:
                self.open(run_id, task, refuse=True)
            self.changed.notify_all()
        task.opened.wait()
        try:
            return (b'{"errorType": "Runtime.ExitError"}', True) if task.is_refused else super().invoke(arn, payload)
        finally:
            with self.changed:
                task.done.set()
                self.changed.notify_all()

    def _timeout(self, function: Function) -> float:
        """A tool's own is held against how long it took then. On a busy machine it would cut off the stand-in."""
        return max(function.timeout, _PATIENCE)

    def open(self, run_id: str, task: Task, *, refuse: bool = False) -> None:
        with self.changed:
            self.held[run_id].remove(task)
            task.is_refused = refuse
            task.opened.set()

    def abandon(self, run_id: str) -> None:
        with self.changed:
            self._abandoned.add(run_id)
            for task in list(self.held[run_id]):
                self.open(run_id, task, refuse=True)


class Clock(Timekeeper):
    """It shows the recorded time of the step that is being played, and ends no wait by itself."""

    moment = 0.0

    def now_for(self, run_id: str) -> float:
        return self.moment

    def is_parked(self, run: Run, lane: Lane) -> bool:
        return self._parked(run, lane) is not None

    def _skip(self, wait: Wait) -> None:
        pass


class ReplayCloud(LocalCloud):
    time: Clock
    lambdas: Gates
    world: Recorded

    def __init__(self, root: str | Path, **options: Any) -> None:
        # Whether the deployment let people approve their own runs is not recorded. Each approval's own terms are.
        super().__init__(root, timeout=_PATIENCE, self_approval=True, **options)
        self.time = Clock(skip_sleeps=False)
        self.time.lambdas = self.lambdas = Gates(self.faults, self.time.finished)
        self.time.children = self.children = Children(self.faults, self.time.skip)
        self.world = Recorded(self.world.root_of, self.world.access)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with standing_in(self.world), super()._opened():
            yield

    def _stop(self) -> None:
        for run_id in list(self.lambdas.held):
            self.lambdas.abandon(run_id)
        super()._stop()

    def abandon(self, run: Run) -> None:
        """Nothing more of this run happens, and its threads end."""
        if run.exists:
            with suppress(ClientError):
                self.aws.client("stepfunctions").stop_execution(executionArn=execution_arn(run))
        for child in self.children.of_run.pop(run.run_id, ()):
            if child.is_running:
                child.end("ABORTED")
        self.lambdas.abandon(run.run_id)
