"""Random invariants under a hostile model, edits, forks and crashes. The oracle knows nothing of keys or reservations.

It goes by which tools' code was really entered, and reads the ledger only for the order of things and for refusals.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, groupby

import pytest

from stepward import ApiError
from stepward.models import ScriptedModel
from stepward_infra.local.faults import Point
from support.projects import call, script, turn

SEEDS, STEPS = range(4), 60
#: Time passes in steps that never end near a window's edge.
TICK, WINDOW = 40_000, 100_000
SEEN = Counter()


def draw(seed):
    rng = random.Random(seed)

    def some(**options):
        return {name: value for name, value in options.items() if rng.random() < 0.6}

    after = some(returned={"ok": True}, equal={"card": "cards"}, at_most={"amount": "left"}, uses=2, within=WINDOW)
    per = ["run", "principal", "deployment", ["order"]][seed % 4]
    limit = {"most": rng.choice([12, 20]), "per": per, **some(within=WINDOW)}
    return {"after": {"same": ["order"], **after}, "once": some(within=WINDOW), "limit": limit}


def source(seed):
    drawn, tool = draw(seed), f"pay{seed}"
    return f"""
after{seed} = After("find", tools=[{tool!r}], **{drawn["after"]})
once{seed} = OncePer(["invoice"], tools=[{tool!r}], **{drawn["once"]})
limit{seed} = Limit(of={{{tool!r}: "amount"}}, **{drawn["limit"]})
"""


PROJECT = {
    "tools": '''
class Found(BaseModel):
    ok: bool
    left: int
    cards: list[str]

@tool(effect="read")
def find(ref: int, order: str, ok: bool, left: int, how: str) -> Found:
    """Answer as asked."""
    if how == "refuses":
        raise ToolError("no")
    return Found(ok=ok, left=left, cards=["own"])
'''
    + "".join(
        f'''
@tool
def pay{seed}(ref: int, order: str, invoice: int, amount: int, card: str, how: str) -> str:
    """Pay, unless it refuses."""
    if how != "works":
        raise ToolError("no") if how == "refuses" else RuntimeError("after paying")
    return "paid"
'''
        for seed in SEEDS
    ),
    "policy": "".join(map(source, SEEDS))
    + """
@rule
def some_wait(call, run):
    if call.name != "find" and call.args["ref"] % 3 == 0:
        return Decision.interrupt("check", editable=["amount", "order", "invoice"], timeout=timedelta(days=300))
""",
    "flow": "".join(
        f'agent{seed} = Agent(instructions="Pay.", tools=["find", "pay{seed}"], chat=True, max_turns=200, '
        'timeout=timedelta(days=300), on_policy_rejected="continue")\n'
        for seed in SEEDS
    ),
}


@dataclass
class Sent:
    run: object
    name: str
    args: dict
    at: int
    began: int
    ended: float = float("inf")
    #: Until it is known not to have happened.
    counts: bool = True
    breaches: tuple = ()


class Oracle:
    def __init__(self, cloud, seed):
        self.cloud, self.drawn, self.now, self.order = cloud, draw(seed), 0, count()
        self.sent, self.read, self.judged, self.first_judged = {}, Counter(), {}, {}

    def breaches(self, run, args, also=()):
        """Why this payment may not be made now, after those that have been sent and `also`."""
        after, once, limit = self.drawn.values()
        payments = [each for each in (*self.sent.values(), *also) if each.name != "find" and each.counts]

        def recent(options):
            return [each for each in payments if self.now - each.at < options.get("within", float("inf"))]

        if any(each.args["invoice"] == args["invoice"] for each in recent(once)):
            yield "once"
        scope = {"run": lambda r, a: r.root, "principal": lambda r, a: r.principal, "deployment": lambda r, a: 0}.get(
            str(limit["per"]), lambda r, a: a["order"]
        )
        used = sum(
            max(0, each.args["amount"]) for each in recent(limit) if scope(each.run, each.args) == scope(run, args)
        )
        if args["amount"] < 0 or used + args["amount"] > limit["most"]:
            yield "limit"
        ours = [
            each for each in (*self.sent.values(), *also) if each.run is run and each.args["order"] == args["order"]
        ]
        finished = (each for each in ours if each.name == "find" and each.ended < float("inf"))
        found = max(finished, key=lambda each: each.ended, default=None)
        if not found or found.args["how"] == "refuses":
            yield "no evidence"
            return
        on_it = [each.args for each in ours if each.name != "find" and each.counts and each.ended > found.began]
        failed = {
            "returned": not found.args["ok"],
            "equal": args["card"] != "own",
            "at_most": sum(max(0, each["amount"]) for each in (*on_it, args)) > found.args["left"],
            "uses": len(on_it) >= 2,
            "within": self.first_judged[run.run_id, args["ref"]] - found.at > WINDOW,
        }
        yield from (option for option, fails in failed.items() if fails and option in after)

    def follow(self, run):
        facts = run.facts()
        fresh, self.read[run.run_id] = facts[self.read[run.run_id] :], len(facts)
        for kind, group in groupby(fresh, key=lambda fact: fact["type"]):
            siblings = []
            for fact in group:
                if kind == "decision":
                    self.decided(run, fact, siblings)
                elif kind == "dispatched":
                    for call_id in fact["call_ids"]:
                        self.dispatched(run, call_id)
                elif kind in ("tool_result", "voided") and (sent := self.sent.get((run.run_id, fact["call_id"]))):
                    sent.ended, sent.counts = next(self.order), self.happened(run, sent.name, sent.args)

    def decided(self, run, fact, siblings):
        name, args = self.judged[run.run_id, fact["call_id"]] = fact["name"], fact["args"]
        self.first_judged.setdefault((run.run_id, args["ref"]), self.now)
        if fact["decision"] == "reject":
            causes = list(self.breaches(run, args, siblings))
            assert causes, f"refused without cause: {fact}"
            SEEN.update(causes if len(causes) == 1 else [])
        siblings.append(Sent(run, name, args, self.now, 0))

    def dispatched(self, run, call_id):
        if (run.run_id, call_id) not in self.sent:
            name, args = self.judged[run.run_id, call_id]
            if name != "find" and self.happened(run, name, args):
                assert list(self.breaches(run, args)) == [], f"paid in breach: {args}"
                SEEN["paid"] += 1
            self.sent[run.run_id, call_id] = Sent(run, name, args, self.now, next(self.order))

    def happened(self, run, name, args):
        return args in self.cloud.calls(name, run.run_id) and args["how"] != "refuses"


class Hostile:
    """A model that mostly behaves, so that it gets far enough to misbehave."""

    def __init__(self, rng, tool):
        self.rng, self.tool, self.refs = rng, tool, count(1)

    def rarely(self, usual, *others):
        return usual if self.rng.random() < 0.85 else self.rng.choice(others)

    def find(self):
        args = {"ok": self.rarely(True, False), "left": self.rng.choice([3, 9]), "how": self.rarely("works", "refuses")}
        return call("find", ref=next(self.refs), order=self.rarely("A", "B"), **args)

    def pay(self):
        args = {"invoice": self.rng.randrange(40), "amount": self.rarely(self.rng.randint(1, 3), -2, 0, 9)}
        args |= {"card": self.rarely("own", "foreign"), "how": self.rng.choice(["works"] * 4 + ["refuses", "raises"])}
        return call(self.tool, ref=next(self.refs), order=self.rarely("A", "B"), **args)

    def complete(self, request):
        makers = self.rng.choices([self.find, self.pay], [1, 3], k=self.rng.choice([1, 1, 1, 2, 3]))
        last = request.messages[-1]
        if last.role == "user":
            said = turn(*(make() for make in makers))
        else:
            said = turn(self.find()) if any("find(" in each.text for each in last.results) else {"text": "More?"}
        return ScriptedModel([said]).complete(replace(request, turn=0, stage_turn=0))


def act(cloud, rng, run, oracle):
    """Whatever moves the run on. Returns a fork, if that is what it made."""
    if run.status == "running":
        cloud.sweep()
    elif run.paused_for == "outcome_unknown" or (run.status != "paused" and "unknown" in str(run.tool_results)):
        for each in (each for each in run.tool_results if each["status"] == "unknown" and each["idempotency_key"]):
            run.resolve(oracle.happened(run, each["name"], each["args"]), call_id=each["call_id"])
            SEEN["resolved"] += 1
    elif rng.random() < 0.05 or run.status != "paused":
        run.cancel() if run.status == "paused" else None
        oracle.follow(run)
        happened = [call_id for (_, call_id), sent in oracle.sent.items() if sent.counts]
        fork = run.fork(rng.randrange(1, run.seq), acknowledge=happened).wait()
        fork.root, SEEN["forked"] = run.root, SEEN["forked"] + 1
        return fork
    elif run.paused_for == "approval":
        edits = rng.choice([None, {"amount": rng.randint(1, 9)}, {"order": "B"}, {"invoice": rng.randrange(25)}])
        run.approve(args=edits)
        SEEN["edited"] += edits is not None
    else:
        run.send("Go on")
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_paid_in_breach_and_nothing_is_refused_without_cause(shared, seed):
    rng, oracle, runs = random.Random(seed), Oracle(shared, seed), []
    model = Hostile(random.Random(-seed), f"pay{seed}")
    for principal in ("one", "one", "two"):
        scenario = shared.scenario(script(workflow=f"agent{seed}", principal=principal))
        scenario.scripted_model.complete = model.complete
        runs.append(run := shared.run(scenario))
        run.root = run.run_id
        oracle.follow(run)
    for _ in range(STEPS):
        if rng.random() < 0.12:
            shared.advance(TICK)
            oracle.now += TICK
        shared.faults.reset()
        if rng.random() < 0.3:
            writes = [
                ("policy", "TransactWriteItems grants"),
                ("policy", "PutItem journal"),
                (model.tool, "UpdateItem grants"),
            ]
            function, operation = rng.choice(writes)
            point = Point(function if function == "policy" else f"tool:{function}", operation, rng.randint(1, 2))
            shared.faults.inject(rng.choice(["before", "after", "lost_reply"]), point)
        index = rng.randrange(len(runs))
        with suppress(ApiError):
            if fork := act(shared, rng, runs[index], oracle):
                runs[index] = fork
        SEEN["crashed"] += len(shared.faults.fired)
        oracle.follow(runs[index].wait())
    sent = Counter(sent.args["ref"] for sent in oracle.sent.values() if sent.name == model.tool)
    assert Counter(args["ref"] for args in shared.calls(model.tool)) <= sent, "a payment that the oracle never saw"


def test_the_runs_above_met_every_kind_of_trouble():
    if not SEEN:
        pytest.skip("it counts what the test above has seen")
    causes = {"once", "limit", "no evidence", "returned", "equal", "at_most", "uses", "within"}
    assert set(+SEEN) == causes | {"paid", "resolved", "forked", "edited", "crashed"}, SEEN
    assert SEEN["paid"] > 40, SEEN
