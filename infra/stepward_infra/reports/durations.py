"""What is billed by time: Lambdas, and the Express children that wait for them. Time does not pass in a local run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepward import ledger
from stepward.definition.graph import Graph, branch_of
from stepward.journal.facts import Routed
from stepward_infra.compiler.emit import loops
from stepward_infra.compiler.emit.express import lasts

#: A child's memory is billed in steps of 64 MB, and its time in steps of 100 ms. It holds only ids, so one step does.
EXPRESS_GB = 64 / 1024
_BILLED_MS = 100
#: What it adds when a child's time is up: policy looks and puts its step off, and the parent starts another child.
HAND_OVER = {"transitions": 2, "express_executions": 1, "lambda_invocations": 1, "read_units": 2}
#: The Lambdas that a route leads through, one after another, back to policy. The tools of a batch run side by side.
_ONWARD = {"model": 1, "stage": 1, "tool": 2, "tools": 2}


@dataclass(frozen=True)
class Durations:
    """A local run cannot say how long a Lambda takes on AWS, so this is assumed."""

    invocation_ms: int = 50
    #: Added for each call of a model, because its Lambda is billed while it waits.
    model_ms: int = 2000
    memory_mb: int = 512

    def ms(self, invocations: float, model_calls: float) -> float:
        return invocations * self.invocation_ms + model_calls * self.model_ms

    def gb_seconds(self, invocations: float, model_calls: float) -> float:
        return self.ms(invocations, model_calls) / 1000 * self.memory_mb / 1024


@dataclass(frozen=True)
class Express:
    """What children would use, if their Lambdas took as long as is assumed."""

    #: Beyond those that really happened.
    hand_overs: int = 0
    gb_seconds: float = 0


def invocations_in(routed: Routed) -> int:
    """The Lambdas that a child waits for in turn, from this step of policy until the next."""
    return 1 + bool(routed.get("notify")) + _ONWARD.get(routed["route"].partition(":")[0], 0)


def express_of(records: Iterable[ledger.Record], graph: Graph, durations: Durations) -> Express:
    """`records` are a whole run's."""
    steps, latest, allowed = defaultdict[str, list[float]](list), dict[str, str](), dict[str, int]()
    seconds = {loop.name: lasts(loop) for loop in loops(graph)}
    for record in records:
        lane = record["branch"]
        for fact in ledger.facts_of(record):
            if fact["type"] == "routed":
                latest[lane] = child = fact.get("child", "")
                steps[child].append(durations.ms(invocations_in(fact), 0))
                loop = f"{record['stage']}:{branch_of(lane)}" if lane else record["stage"]
                allowed.setdefault(child, seconds[loop])
            elif fact["type"] == "model_response" and not fact.get("cached"):
                steps[latest[lane]][-1] += durations.model_ms
    steps.pop("", None)  # those of the Standard machine
    return express_for([(each, allowed[child]) for child, each in steps.items()], durations)


def express_for(children: Sequence[tuple[Sequence[float], int]], durations: Durations) -> Express:
    """Each child is the milliseconds of its steps, and the seconds after which it begins no further one."""
    spans: list[float] = []
    for steps, seconds in children:
        spans.append(0)
        for ms in steps:
            if spans[-1] > seconds * 1000:
                spans[-1:] = spans[-1] + durations.invocation_ms, 0
            spans[-1] += ms
    billed = sum(max(1, math.ceil(ms / _BILLED_MS)) * _BILLED_MS for ms in spans)
    return Express(len(spans) - len(children), billed / 1000 * EXPRESS_GB)
