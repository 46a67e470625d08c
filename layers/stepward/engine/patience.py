"""Waiting for a model that is throttled or down. The machine does the waiting, so no Lambda runs meanwhile."""

from zlib import crc32

from stepward.engine.step import Route, Step
from stepward.journal.facts import WaitReason

#: The seconds before each further attempt. They add up to five minutes, because quotas are by the minute.
PAUSES = (2, 4, 8, 16, 32, 60, 60, 60, 60)
#: The longest `Retry-After` that is waited for.
LONGEST = 3600


def should_wait(step: Step) -> bool:
    """Whether the model was unavailable, and is to be asked again. If not, that is a fault like any other."""
    outage, proposal = step.lane.outage, step.lane.proposal
    if not (outage and proposal and proposal["kind"] == "fault"):
        return False
    return outage["attempts"] <= len(PAUSES) and outage["asks"] <= LONGEST


def wait(step: Step) -> Route | None:
    outage = step.lane.outage
    assert outage is not None
    spread = 1 + crc32(f"{step.run.run_id}{step.lane.key}".encode()) / 2**32 / 4  # runs throttled together part ways
    reason: WaitReason = "throttle" if outage["throttled"] else "outage"
    until = step.deadline(reason, round(max(PAUSES[outage["attempts"] - 1], outage["asks"]) * spread, 3))
    if step.now < until:
        return step.wait(reason, until)
    step.add({"type": "accepted"})
    return None
