"""The local cloud's clock, and its view of which runs are at rest. Time can jump, for one run or for all."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from functools import cached_property

from botocore.exceptions import ClientError

from stepward import limits
from stepward.journal.facts import WaitReason
from stepward.journal.state import Lane, Run
from stepward.storage.aws import Aws
from stepward.storage.journal import Journal
from stepward.storage.machine import Machine
from stepward.storage.manifests import Manifests
from stepward_infra.local.children import Children
from stepward_infra.local.lambdas import Invocation, Lambdas, current

Wait = tuple[str, int, str, int]


class Timekeeper:
    """Nobody wants to sit through a dead claim's deadline, nor, in a test, a `sleep`: those waits are skipped."""

    lambdas: Lambdas
    children: Children
    aws: Aws

    def __init__(self, skip_sleeps: bool) -> None:
        self.offsets: defaultdict[str, float] = defaultdict(float)
        self.closed = False
        #: A provider's quota goes by the real clock, so the command line has a throttled run really wait.
        self.heeds_throttling = False
        #: The waits that end by themselves.
        self._passing: list[WaitReason] = ["claim", "outage", "throttle"]
        self._passing += ["sleep"] if skip_sleeps else []
        self._tokens: dict[Wait, str] = {}
        self._used: set[str] = set()
        self._loading = threading.Lock()

    def now(self) -> float:
        invocation = current.get()
        return self.now_for(invocation.run_id if invocation else "")

    def now_for(self, run_id: str) -> float:
        return time.time() + self.offsets[""] + (self.offsets.get(run_id, 0) if run_id else 0)

    def skip(self, run_id: str, seconds: float) -> None:
        self.offsets[run_id] += seconds

    def _busy(self, run_id: str) -> bool:
        return self.lambdas.busy(run_id) or self.children.busy(run_id)

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.aws)

    def load(self, run_id: str) -> Run:
        """A warm journal reads only what is new, and a copy is cheaper than reading the rest from moto again."""
        with self._loading:
            return deepcopy(self._journal.load(run_id))

    def token_used(self, token: str) -> None:
        self._used.add(token)

    def finished(self, invocation: Invocation) -> None:
        if invocation.function == "wait" and invocation.event["token"] not in self._used:
            cursor = invocation.event["cursor"]
            wait = (cursor["run_id"], cursor["epoch"], cursor["branch"], cursor["step"])
            self._tokens[wait] = invocation.event["token"]
            threading.Thread(target=self._skip, args=(wait,), daemon=True).start()

    def _parked(self, run: Run, lane: Lane) -> str | None:
        token = self._tokens.get((run.run_id, run.epoch, lane.branch, lane.step))
        return None if token in self._used else token

    def _skips(self, lane: Lane) -> bool:
        return lane.waits_for(*self._passing) and not (self.heeds_throttling and lane.waits_for("throttle"))

    def _skip(self, wait: Wait) -> None:
        with self.lambdas.changed:
            self.lambdas.changed.wait_for(lambda: not self.lambdas.busy(wait[0]))
        with suppress(Exception):  # the cloud may close at any moment
            run = None if self.closed else self.load(wait[0])
            lane = run and run.lane_at(*wait[1:])
            if run and lane and self._skips(lane) and not self.closed:
                graph = Manifests(self.aws).get(run.manifest).graph
                claims = [
                    graph.tool(call["name"]).timeout + limits.CLAIM_MARGIN for call in lane.calls_in("dispatched")
                ]
                self.time_out(run, lane, max(claims, default=0))

    def time_out(self, run: Run, lane: Lane, at_least: float = 0) -> None:
        """Jump to the end of a lane's wait, and fail its Task: the Catch is the one that a timeout takes."""
        assert lane.wait is not None
        self.offsets[run.run_id] += max(0, at_least, lane.wait["until"] - self.now_for(run.run_id)) + 0.01
        if token := self._parked(run, lane):
            with suppress(ClientError):
                self.aws.client("stepfunctions").send_task_failure(taskToken=token, error="TimeSkipped")

    def _at_rest(self, run: Run) -> bool:
        if Machine(self.aws).status(run) != "RUNNING":
            return True
        lanes = [lane for lane in run.live_lanes() if lane.branch and not lane.outcome] or [run.main]
        return all(self._parked(run, lane) and not lane.waits_for(*self._passing) for lane in lanes)

    def settle(self, run_id: str, timeout: float) -> None:
        """Wait until the run's execution has ended, or can go no further by itself."""
        give_up, idle = time.monotonic() + timeout, 0
        while time.monotonic() < give_up:
            # Between two Tasks nothing is running either, so look only when there is a sign of rest, or a lull.
            parked = any(wait[0] == run_id and token not in self._used for wait, token in list(self._tokens.items()))
            idle = 0 if self._busy(run_id) else idle + 1
            if idle and (parked or idle % 4 == 0):
                run = self.load(run_id)
                at_rest = not run.exists or self._at_rest(run)
                if (
                    at_rest
                    and not self._busy(run_id)
                    and self.load(run_id).seq == run.seq
                    and not self.lambdas.release_stalled()
                ):
                    return
            time.sleep(0.004 * max(1, len(self.lambdas.running)))  # looking must not starve what is looked at
        raise TimeoutError(f"run {run_id} was still going after {timeout:g} seconds")
