"""Faults to inject into the local cloud, at the writes and invocations that a run makes."""

import threading
from collections import Counter
from dataclasses import dataclass, field

#: For a write: the Lambda dies before or after it; its reply is lost, so boto3 sends it again; it is throttled
#: until boto3 gives up; the Lambda is reported as timed out, and makes the write once the machine has moved on.
WRITE_FAULTS = ("before", "after", "lost_reply", "throttle", "timeout")
#: For an invocation: it dies before or after its handler; it is throttled; it is delivered twice at once; it is
#: delivered again once the machine has moved on.
INVOCATION_FAULTS = ("before", "after", "throttle", "twice", "again")
#: For a Task of an Express child: the child dies before it; it times out once the Lambda is invoked, which runs on; a
#: second copy of the child starts; the parent is told that it has failed, and it goes on.
CHILD_FAULTS = ("before", "timeout", "twice", "orphan")


class Crash(BaseException):
    """The Lambda's process has died. It is no `Exception`, so no handler can catch it."""


@dataclass(frozen=True)
class Point:
    """The `nth` time that `function` ("policy", "tool:pay") does `operation` ("Invoke", "PutItem journal").

    `Point("express", "Task", 3)` is the third Lambda Task of any Express child.
    """

    function: str
    operation: str = "Invoke"
    nth: int = 1

    @property
    def faults(self) -> tuple[str, ...]:
        return {"Invoke": INVOCATION_FAULTS, "Task": CHILD_FAULTS}.get(self.operation, WRITE_FAULTS)

    def __str__(self) -> str:
        return f"{self.function} {self.operation} #{self.nth}"


@dataclass
class Faults:
    """Example: `cloud.faults.inject("after", Point("tool:pay", "UpdateItem grants"))`."""

    #: Every point passed since the last `reset`, in order. Run once cleanly to discover them.
    points: list[Point] = field(default_factory=list)
    #: The faults that have happened.
    fired: list[tuple[str, Point]] = field(default_factory=list)
    _planned: dict[Point, str] = field(default_factory=dict)
    _counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def inject(self, fault: str, point: Point, times: int = 1) -> None:
        """Have `fault` happen at `point`, and at the next `times - 1` repeats of its operation."""
        if fault not in point.faults:
            raise ValueError(f"at {point}, a fault is one of {', '.join(point.faults)}")
        for nth in range(point.nth, point.nth + times):
            self._planned[Point(point.function, point.operation, nth)] = fault

    def reset(self) -> None:
        """Forget what is planned, and count from one again."""
        with self._lock:
            for each in (self.points, self.fired, self._planned, self._counts):
                each.clear()

    def at(self, function: str, operation: str) -> str | None:
        with self._lock:
            self._counts[function, operation] += 1
            self.points.append(point := Point(function, operation, self._counts[function, operation]))
            if fault := self._planned.pop(point, None):
                self.fired.append((fault, point))
            return fault
