"""A handler that appends to journals, and the steps that several of them take."""

from collections.abc import Callable

from stepward.engine.dispatch import MAX_DISPATCHES, Outcomes, take_in
from stepward.engine.step import Step
from stepward.engine.work import close, may_propose
from stepward.formats import Json
from stepward.handlers.base import Handler
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run
from stepward.storage.aws import Aws
from stepward.storage.grants import Grants
from stepward.storage.journal import Journal
from stepward.storage.manifests import Manifests
from stepward.storage.vault import Vault


class RunHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self.journal = Journal(aws)
        self.grants = Grants(aws)
        self.manifests = Manifests(aws)
        self.vault = Vault(aws)

    def step(self, draft: Draft, branch: str = "") -> Step:
        return Step(draft, self.manifests.get(draft.run.manifest), branch)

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

    def _deposit(self, run: Run, outcome: Json) -> Json:
        self.vault.deposit(run.root, outcome.get("ciphertexts", {}))
        return outcome

    def propose(self, cursor: Json, worker: str, work: Callable[[Step], Json]) -> None:
        """Take in the tools' results, then record the fact that `work` returns. It is called once at most."""
        fact: Json = {}

        def decide(draft: Draft) -> None:
            run = draft.run
            lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
            if lane is None:
                return
            step, calls = self.step(draft, lane.branch), lane.calls_in("dispatched")
            take_in(
                step, {c["id"]: self._deposit(run, self.grants.peek(c["name"], run.run_id, c["id"])) for c in calls}
            )
            if not fact and may_propose(step, worker):
                fact.update(work(step))
            if fact and not (lane.proposal or lane.calls):  # or a copy of this Task got there first
                fields = {name: value for name, value in fact.items() if name != "type"}
                if "calls" in fact:  # named only now: after a conflict, the record has another number
                    fields["calls"] = step.named(fact["calls"])
                step.add(fact["type"], **fields)

        self.journal.transact(cursor["run_id"], decide, kind=worker, branch=cursor["branch"])

    def finish_closing(self, run_id: str, actor: str) -> None:
        """Void what has not been claimed, and end the run unless a tool is still running."""

        def decide(draft: Draft) -> None:
            if draft.run.closing:
                close(draft, self.manifests.get(draft.run.manifest), self.observe(draft.run, draft.run.main))

        self.journal.transact(run_id, decide, kind="ending", actor=actor)
