"""The stores that a step needs, and the steps that several Lambdas take."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Literal

from stepward.definition.manifest import Manifest
from stepward.engine import intake
from stepward.engine.dispatch import MAX_DISPATCHES, Outcomes, take_in
from stepward.engine.kind import Worker
from stepward.engine.step import Step
from stepward.engine.work import close, fail, is_due, may_propose
from stepward.errors import InvalidValue
from stepward.formats import dumps
from stepward.journal.calls import Outcome
from stepward.journal.facts import WorkerFact
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run
from stepward.kinds import KINDS
from stepward.storage.aws import Aws
from stepward.storage.cursor import Cursor
from stepward.storage.grants import Grants
from stepward.storage.journal import Entry, Journal
from stepward.storage.manifests import Manifests
from stepward.storage.proposals import Proposal, Proposals
from stepward.storage.reservations import Reservations
from stepward.storage.vault import Vault


class Runs:
    def __init__(self, aws: Aws) -> None:
        self._now = aws.now
        self.journal = Journal(aws)
        self.grants = Grants(aws)
        self.reservations = Reservations(aws)
        self.proposals = Proposals(aws)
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

    def settle(self, draft: Draft) -> None:
        """Give back what was reserved for calls that surely did not happen."""
        for owed in list(draft.run.owed.values()):
            self.reservations.settle(owed)
            kind: Literal["released", "reserved_again"] = "released" if owed["changes"] % 2 else "reserved_again"
            names = [each["invariant"] for each in owed["reserves"]]
            draft.add({"type": kind, "call_id": owed["call_id"], "invariants": names})

    def propose(
        self,
        cursor: Cursor,
        worker: Worker,
        work: Callable[[Step], WorkerFact],
        ciphertexts: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        """A worker's step: leave the fact that `work` returns for policy, with the `ciphertexts` that it has made."""
        run = self.journal.load(cursor["run_id"])
        lane = run.lane_at(cursor["epoch"], cursor["branch"], cursor["step"])
        if lane is None or (left := self.proposals.look(worker, run, lane)).item:  # a copy of this Task has done it
            return
        step = self._ahead(run, lane, left.outcomes)
        if may_propose(step, worker):
            proposal = Proposal(fact=work(step), at=step.now)
            if ciphertexts:
                proposal["ciphertexts"] = dict(ciphertexts)
            self.proposals.leave(worker, run, lane, proposal)

    def is_model_due(self, run: Run, lane: Lane) -> bool:
        """Whether the lane's route has come to its model, with no reply recorded: it may be answering just now.

        It may have begun before a pause. Only a run that is closing has no use for the reply.
        """
        if run.closing or intake.routed_worker(self.step(Draft(run, self._now()), lane.branch)) != "model":
            return False
        return is_due(self._ahead(run, lane, self.proposals.look("model", run, lane).outcomes), "model")

    def _ahead(self, run: Run, lane: Lane, outcomes: Outcomes) -> Step:
        """As a worker sees the lane. Its tools' results are not in the journal yet, so stay out of the warm fold."""
        ahead = Run.from_json(json.loads(dumps(run.to_json()))) if outcomes else run
        step = self.step(Draft(ahead, self._now()), lane.branch)
        take_in(step, outcomes)
        return step

    def collect(self, run: Run, lanes: Iterable[Lane], *, returned: bool = False) -> Iterator[Entry[None]]:
        """The record of each lane's worker: the results that it was shown, and what it has proposed.

        One that has `returned` from its Task has a record even if it had nothing to propose.
        """
        for lane in lanes:
            worker = intake.routed_worker(self.step(Draft(run, self._now()), lane.branch))
            if worker is None:
                continue
            left = self.proposals.look(worker, run, lane)
            if left.item is None and not returned:
                continue
            try:
                proposal = self.proposals.read(worker, run.run_id, left.item) if left.item else None
            except InvalidValue as error:
                proposal = Proposal(fact=intake.refusal(worker, error), at=self._now())
            at = min(max(run.epoch_at, proposal["at"]), self._now()) if proposal else None
            record = partial(self._record, lane.branch, worker, left.outcomes, proposal)
            yield Entry(record, worker, branch=lane.branch, at=at)

    def _record(self, branch: str, worker: Worker, outcomes: Outcomes, proposal: Proposal | None, draft: Draft) -> None:
        step = self.step(draft, branch)
        take_in(step, {call_id: self._deposit(step.run, outcome) for call_id, outcome in outcomes.items()})
        if proposal and is_due(step, worker):
            try:
                fact = intake.admitted(step, worker, proposal["fact"])
            except InvalidValue as error:
                return step.add(intake.refusal(worker, error))
            self.vault.deposit_unknown(step.run.root, proposal.get("ciphertexts", {}))
            step.add(fact)
        return None

    def abandon(self, run_id: str, epoch: int, code: str, message: str, actor: str) -> None:
        """Fail a run whose execution can do no more, unless it has been resumed since."""

        def decide(draft: Draft) -> None:
            if draft.run.epoch == epoch:
                fail(draft, code, message)

        self.journal.transact(run_id, decide, kind=actor)
        self.finish_closing(run_id, actor)

    def finish_closing(self, run_id: str, actor: str) -> None:
        """Void what has not been claimed, and end the run unless a tool is still running. Settle what is owed."""

        def decide(draft: Draft) -> None:
            if draft.run.closing:
                close(self.step(draft), self.observe(draft.run, draft.run.main))
            self.settle(draft)

        def owed(run: Run) -> Iterable[Entry[None]]:
            return self.collect(run, list(run.live_lanes())) if run.closing else ()

        self.journal.transact(run_id, decide, kind="ending", actor=actor, first=owed)
