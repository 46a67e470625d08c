"""The stores that a step needs, and the steps that several Lambdas take."""

from collections.abc import Callable

from stepward.definition.manifest import Manifest
from stepward.engine.dispatch import MAX_DISPATCHES, Outcomes, take_in
from stepward.engine.kind import Worker
from stepward.engine.step import Step
from stepward.engine.work import close, fail, may_propose
from stepward.journal.calls import Outcome
from stepward.journal.facts import WorkerFact
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run
from stepward.kinds import KINDS
from stepward.storage.aws import Aws
from stepward.storage.cursor import Cursor
from stepward.storage.grants import Grants
from stepward.storage.journal import Journal
from stepward.storage.manifests import Manifests
from stepward.storage.vault import Vault


class Runs:
    def __init__(self, aws: Aws) -> None:
        self.journal = Journal(aws)
        self.grants = Grants(aws)
        self.manifests = Manifests(aws)
        self.vault = Vault(aws)

    def manifest(self, run: Run) -> Manifest:
        return self.manifests.get(run.manifest)

    def step(self, draft: Draft, branch: str = "", manifest: Manifest | None = None) -> Step:
        return Step(draft, manifest or self.manifest(draft.run), KINDS, branch)

    def observe(self, run: Run, lane: Lane) -> Outcomes:
        """Where the lane's dispatched calls stand. Grants that must not be claimed again are closed on the way."""
        outcomes = {}
        for each in run.lanes.values() if lane is run.main else (lane,):
            orphaned = each is not lane and not run.closing  # a branch's call, after its Parallel has stopped
            for call in each.calls_in("dispatched"):
                give_up = bool(run.closing) or orphaned or call["dispatches"] >= MAX_DISPATCHES
                outcome = self.grants.observe(call["name"], run.run_id, call["id"], give_up=give_up, abandon=orphaned)
                outcomes[call["id"]] = self._deposit(run, outcome)
        return outcomes

    def _deposit(self, run: Run, outcome: Outcome) -> Outcome:
        if "finished" in outcome:
            self.vault.deposit(run.root, outcome["finished"].get("ciphertexts", {}))
        return outcome

    def propose(self, cursor: Cursor, worker: Worker, work: Callable[[Step], WorkerFact]) -> None:
        """Take in the tools' results, then record the fact that `work` returns. It is called once at most."""
        fact: WorkerFact | None = None

        def decide(draft: Draft) -> None:
            nonlocal fact
            run = draft.run
            lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
            if lane is None:
                return
            step, calls = self.step(draft, lane.branch), lane.calls_in("dispatched")
            peeked = {call["id"]: self.grants.peek(call["name"], run.run_id, call["id"]) for call in calls}
            take_in(step, {call_id: self._deposit(run, outcome) for call_id, outcome in peeked.items()})
            if fact is None and may_propose(step, worker):
                fact = work(step)
            if fact is None or lane.proposal or lane.calls:  # a copy of this Task may have got there first
                return
            # Calls are named only now: after a conflict, the record has another number.
            step.add({**fact, "calls": step.named(fact["calls"])} if fact["type"] == "model_response" else fact)

        self.journal.transact(cursor["run_id"], decide, kind=worker, branch=cursor["branch"])

    def abandon(self, run_id: str, epoch: int, code: str, message: str, actor: str) -> None:
        """Fail a run whose execution can do no more, unless it has been resumed since."""

        def decide(draft: Draft) -> None:
            if draft.run.epoch == epoch:
                fail(draft, code, message)

        self.journal.transact(run_id, decide, kind=actor)
        self.finish_closing(run_id, actor)

    def finish_closing(self, run_id: str, actor: str) -> None:
        """Void what has not been claimed, and end the run unless a tool is still running."""

        def decide(draft: Draft) -> None:
            if draft.run.closing:
                close(self.step(draft), self.observe(draft.run, draft.run.main))

        self.journal.transact(run_id, decide, kind="ending", actor=actor)
