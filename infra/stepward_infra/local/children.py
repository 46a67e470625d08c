"""Stands in for what AWS puts between a Standard execution and its Express child, and for what can befall the child."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepward import limits
from stepward.formats import Json
from stepward_infra.local.faults import Faults
from stepward_infra.local.moto_express import Lost, describe, start


@dataclass
class Child:
    run_id: str
    machine: str
    input: str
    #: moto's, which runs the ASL.
    execution: Any
    #: What its parent is told, if a fault or the time limit has come first.
    lost_as: str = ""

    @property
    def is_running(self) -> bool:
        return bool(self.execution.status == "RUNNING")

    def end(self, status: str) -> None:
        """A Lambda that it has invoked goes on."""
        self.lost_as = status
        self.execution.stop(None, None, None)


class Children:
    def __init__(self, faults: Faults, skip: Callable[[str, float], None]) -> None:
        """`skip` moves a run's clock on."""
        self.of_run: defaultdict[str, list[Child]] = defaultdict(list)
        self._faults, self._skip = faults, skip
        self._by_arn: dict[str, Child] = {}
        self._changed = threading.Condition()
        #: By run: the children that are running, and the Tasks that they are in.
        self._running, self._tasks = Counter[str](), Counter[str]()

    def busy(self, run_id: str) -> bool:
        return self._running[run_id] > 0

    def start(self, machine: str, name: str, text: str) -> str:
        with self._changed:
            run_id = json.loads(text)["cursor"]["run_id"]
            child = Child(run_id, machine, text, start(machine, name, text))
            self._by_arn[child.execution.exec_arn] = child
            self.of_run[run_id].append(child)
            self._running[run_id] += 1
        return str(child.execution.exec_arn)

    def ended(self, arn: str) -> None:
        with self._changed:
            if child := self._by_arn.get(arn):
                self._running[child.run_id] -= 1
                self._changed.notify_all()

    def outcome(self, arn: str, is_awaited: Callable[[], bool]) -> Json:
        """The child's description, once it has ended or is lost. AWS cannot stop one, so it outlives its parent."""
        child, give_up = self._by_arn[arn], time.monotonic() + limits.EXPRESS_SECONDS
        with self._changed:
            while not self._changed.wait_for(lambda: child.lost_as or not child.is_running, 0.05):
                if not is_awaited():
                    child.lost_as = "ABORTED"
                elif time.monotonic() > give_up:
                    child.end("TIMED_OUT")
        return describe(child.execution, child.lost_as)

    def end_all(self) -> None:
        with self._changed:
            for child in self._by_arn.values():
                if child.is_running:
                    child.end("ABORTED")

    def task(self, arn: str, invoke: Callable[[], None]) -> None:
        """Around each Lambda Task of any execution."""
        with self._changed:
            if child := self._by_arn.get(arn):
                self._befall(child, self._faults.at("express", "Task"))
                self._tasks[child.run_id] += 1
        try:
            invoke()
        finally:
            with self._changed:
                self._tasks.subtract([child.run_id] if child else [])
                self._changed.notify_all()

    def _befall(self, child: Child, fault: str | None) -> None:
        if fault == "twice":
            self.start(child.machine, f"{child.run_id}-copy-{len(self._by_arn)}", child.input)
        elif fault == "orphan":
            child.lost_as = "FAILED"
        elif fault:
            child.end("TIMED_OUT" if fault == "timeout" else "FAILED")
        self._changed.notify_all()
        if fault == "before":
            raise Lost

    def wait(self, arn: str, seconds: float) -> None:
        """A Wait state. It takes real time only while there is a Lambda to wait for."""
        run_id = self._by_arn[arn].run_id
        with self._changed:
            if self._changed.wait_for(lambda: not self._tasks[run_id], seconds):
                self._skip(run_id, seconds)
