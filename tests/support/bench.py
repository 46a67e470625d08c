"""The engine with no storage, API or state machine around it, for tests of what it decides.

bench = Bench(folder, flow=..., policy=...)   # compile once, as `write_project` is called
run = bench.start("agent")
run.reply(call("pay", amount=5))              # the model's turn; policy then steps until someone else is due
assert run.route == "tool:pay"
run.finish().reply("Paid.")                   # the tools return, and the model answers
"""

import copy
import json
import sys
from decimal import Decimal
from importlib import import_module

from stepward.engine import advance, approvals, confirmations, operators, repeats, resolutions, signals
from stepward.engine.judge import Judge
from stepward.engine.prompt import build_request
from stepward.engine.restart import Restart, require_settled, restart
from stepward.engine.step import Step
from stepward.engine.verdicts import Policy
from stepward.handlers.base import declared, names_in
from stepward.handlers.stage import propose
from stepward.invariants import named_in
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.ledger import flattened
from stepward.rules import Rule
from stepward.vault.sealer import Sealer
from stepward.views.run import run_view
from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.imports import project_modules
from support.projects import write_project

#: By test module. `make mutate` runs the tests in a fork for each mutant, which then need not compile again.
BENCHES = {}


class Bench:
    def __init__(self, root, **sources):
        self.manifests = compile_project(write_project(root, **sources)).manifests
        with project_modules(root):
            if "shared" in sources:
                import_module("functions.shared.types")
            self.rules, self.invariants = declared("functions.policy", Rule), named_in(names_in("functions.policy"))
            self.shared = {name: sys.modules[name] for name in sys.modules if name.startswith("functions")}
            self.workflows, self.shapes = {}, {}
            self.unknown_tokens = lambda root, tokens: []
            for name, manifest in self.manifests.items():
                module, _, attribute = manifest.source.partition(":")
                found = module and getattr(import_module(module), attribute)
                self.workflows[name] = found if isinstance(found, type) or not module else import_module(module)

    def start(self, workflow="agent", message="Hello", state=None, principal="customer", **token):
        """`token` is the caller's `tenant` and `claims`."""
        return BenchRun(self, workflow, message, state or {}, {"principal": principal, **token})


class _Step(Step):
    """It fails where a fault would otherwise have policy go round for ever."""

    passes = 0

    @property
    def kind(self):
        self.passes += 1
        assert self.passes < 500, "policy makes no progress"
        return super().kind


class BenchRun:
    """Stage bodies run for real. The test plays the model, the tools and the people, in the main lane."""

    def __init__(self, bench, workflow, message, state, caller):
        self.bench, self.manifest, self.now = bench, bench.manifests[workflow], 1_000_000.0
        self.run, self.records, self.forks = Run("r" + "0" * 26), [], []
        #: (tool, arguments) of each call that has run.
        self.ran = []
        #: By invariant: what other runs have reserved of each of its keys.
        self.taken = {}
        self.sealer = Sealer(lambda: bytes(32), self.manifest.detectors, {})
        graph = self.manifest.graph
        started = {"type": "started", "workflow": workflow, "stage": graph.initial, "state": state, "keep": None}
        started |= {**caller, "root": self.run.run_id, "now": self.now, "definition": graph.definition}
        started |= dict.fromkeys(("manifest", "machine", "via", "created_at", "request"), "")
        self.write(lambda step: step.add(started))
        if message:
            self.write(lambda step: step.add({"type": "message", "text": message}))
        self.write(lambda step: advance.begin(step, {"policy": "1"}, resuming=False))
        self.settle()

    def step(self):
        """On a copy of the run."""
        return _Step(Draft(Run.from_json(_copy(self.run.to_json())), self.now), self.manifest, KINDS)

    def write(self, decide):
        """Append one record. As in a Lambda, a refusal leaves the run as it was."""
        step = self.step()
        decide(step)
        self.run = step.run
        self.records += [step.draft.facts] if step.draft.facts else []
        return self

    @property
    def judge(self):
        policy = Policy(self.bench.rules, self.bench.invariants, self._used, self._history)
        return Judge(policy, self.bench.unknown_tokens, self.bench.shapes)

    def decide(self, step, outcomes=None):
        advance.decide(step, self.judge, outcomes or {})

    def _used(self, reservation):
        """This run's own calls are counted only while they are in one batch: storage does the rest."""
        return Decimal(self.taken.get(reservation["invariant"], 0))

    def _history(self, run_id, through):
        assert (run_id, through) == (self.run.run_id, self.run.seq)
        return _copy(self.history)

    def settle(self, outcomes=None):
        """Step policy, and the stage's own code, until a model, a tool or a person is due."""
        while not self.run.ending:
            assert len(self.records) < 2000, "the run makes no progress"
            self.write(lambda step: self.decide(step, outcomes))
            if self.route == "stage":
                workflow = self.bench.workflows[self.run.workflow]
                self.write(lambda step, workflow=workflow: step.add(propose(step, workflow, self.sealer, "bench")))
            elif self.route in ("model", "wait", "tools", "branches") or self.route.startswith("tool:"):
                break
        return self

    def reply(self, *calls, stop="end", tokens=1):
        """The model's turn: some calls, or one text."""
        assert self.route == "model", self.route
        text, calls = (calls[0], []) if isinstance(calls[0], str) else ("", list(calls))
        return self.write(lambda step: step.add(self.response(step, calls, text, stop, tokens))).settle()

    def response(self, step, calls, text="", stop="end", tokens=1):
        fact = {"type": "model_response", "text": text, "calls": step.named(calls), "stop": stop}
        return {**fact, "usage": {"input": tokens, "output": 0}, "model": "model", "ms": 0}

    def finish(self, data="done", status="ok"):
        """Every call that is with its tool ends in this way."""
        calls = self.run.main.calls_in("dispatched")
        assert calls, self.route
        self.ran += [(call["name"], call["validated"]) for call in calls]
        return self.settle(
            {call["id"]: {"state": "done", "finished": {"status": status, "data": data}} for call in calls}
        )

    def drain(self, data="done"):
        """Let tools finish for as long as they are sent calls."""
        while self.run.main.calls_in("dispatched") and not self.run.ending:
            self.finish(data)
        return self

    def vote(self, by, decision="approve", *, args=None, groups=(), index=0, self_approval=False, **options):
        vote = approvals.Vote(
            self.view["pending_approvals"][index]["approval_id"], decision, by, tuple(groups), "", args
        )
        return self.write(lambda step: approvals.vote(step, vote, self_approval=self_approval, **options)).settle()

    def send(self, text):
        fact, call = {"type": "message", "text": text}, self.run.open_confirmation()
        fact = confirmations.as_reply(fact, call, relayed=False) if call else fact
        return self.write(lambda step: step.add(fact)).settle()

    def signal(self, name, **data):
        def decide(step):
            signals.require_wanted(step, name)
            step.add({"type": "signalled", "name": name, "data": data, "by": "sender"})

        self.write(decide)
        return self.settle() if self.route == "wait" else self

    def expire(self):
        self.now = self.run.main.wait["until"]
        return self.settle()

    def edit(self, by="operator", **fields):
        state = self.run.state | fields
        return self.write(lambda step: operators.edit_state(step, state, by)).settle()

    def goto(self, stage, by="operator", acknowledge=()):
        history = self.history
        return self.write(lambda step: operators.goto(step.draft, step.graph, stage, by, history, acknowledge)).settle()

    def resolve(self, happened, data=None, call_id=None):
        call_id = call_id or self.run.main.calls_in("unknown")[0]["id"]
        return self.write(
            lambda step: resolutions.resolve(step, call_id, happened, data, "resolver", lambda data, tool: data)
        ).settle()

    def cancel(self, reason=""):
        return self.write(lambda step: operators.cancel(step, reason)).settle()

    def resume(self, *acknowledge, migrate=False):
        require_settled(self.run, ended=False)
        return self._restart(self.run.epoch + 1, acknowledge, migrate, self, None, None)

    def fork(self, seq, *acknowledge, by="operator", migrate=False, **fields):
        """A new run from a record of this one, which must have ended. `fields` change its state."""
        require_settled(self.run)
        child = copy.copy(self)
        child.run, child.ran, child.records = Run(f"r{int(self.run.run_id[1:]) + 1:026}"), [], []
        child.forks = self.forks = [*self.forks, self]
        facts = [fact for record in self.records[: seq + 1] for fact in flattened(record)]
        inherited = {"type": "inherited", "run_id": self.run.run_id, "seq": seq, "hash": "", "facts": facts}
        forked = {"type": "forked", "parent_run_id": self.run.run_id, "created_at": "", "request": "", "by": by}
        child.write(lambda step: [step.add(inherited), step.add(forked)])
        return child._restart(1, acknowledge, migrate, self, fields, by)

    def _restart(self, epoch, acknowledge, migrate, source, fields, by):
        state = self.run.state | (fields or {})
        asked = Restart(
            epoch=epoch,
            machine="machine",
            history=self.history,
            family_effects=repeats.effects(fact for other in self.forks if other is not self for fact in other.history),
            acknowledge=acknowledge,
            migrate=migrate,
            changes_state=state != self.run.state,
            stage_began=lambda: source.last("moved"),
        )
        self.write(lambda step: restart(step, asked))
        if asked.changes_state:
            self.write(lambda step: operators.edit_state(step, state, by))
        return self.write(lambda step: advance.begin(step, {"policy": "1"}, resuming=True)).settle()

    def last(self, kind):
        """The `seq` of the latest record that holds such a fact, or 0."""
        return max((seq for seq, facts in enumerate(self.records) if any(f["type"] == kind for f in facts)), default=0)

    @property
    def history(self):
        return [fact for record in self.records for fact in flattened(record)]

    def facts(self, kind):
        return [fact for fact in self.history if fact["type"] == kind]

    @property
    def route(self):
        return self.run.main.route["route"]

    @property
    def request(self):
        """What the model would be sent now."""
        return build_request(Step(Draft(self.run, self.now), self.manifest, KINDS), lambda file: b"")[0]

    @property
    def view(self):
        return run_view(self.run, self.history)

    def __getattr__(self, name):
        """`status`, `error`, `tool_results` and the rest of the run's JSON."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self.view[name]


def _copy(data):
    return json.loads(json.dumps(data))
