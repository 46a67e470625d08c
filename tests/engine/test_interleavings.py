"""Any order of what a model, a bank, approvers and operators can do to a looping run and its forks.

The oracle keeps its own notes of what each person was shown and did. It never reads the engine's approvals.
"""

from collections import Counter, defaultdict
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from stepward.errors import Refusal
from support.projects import call

CAP = 150
PROJECT = {
    "flow": """
        class Loop(Workflow):
            proofs = ["gate:spend -> [pay, send, fee]"]

            @stage(initial=True)
            async def gate(self):
                reply = await self.ask("Code?")
                if reply == "leave":
                    return Transition.complete()
                return Transition.to("spend") if reply == "right" else Transition.to("gate")

            spend = Agent(
                "Spend.",
                tools=["look", "pay", "send"],
                then="charge",
                on_policy_rejected="continue",
                on_approval_denied="continue",
            )

            @stage(tools=["fee"], max_visits=1)
            async def charge(self):
                await self.tools.fee(amount=1, to=self.state.payee)
                return Transition.to("gate")
    """,
    "tools": '''
        @tool(effect="read")
        def look() -> str:
            """Read."""

        @tool
        def pay(amount: int, to: str):
            """Pay."""

        @tool
        def send(amount: int, to: str, ctx: ToolContext):
            """Pay whoever the state names."""

        @tool
        def fee(amount: int, to: str):
            """Charge a fee, once."""
    ''',
    "policy": f"""
        @rule(tools=["pay", "send"])
        def limits(call, run):
            if run.total("pay", "amount") + run.total("send", "amount") + call.args["amount"] > {CAP}:
                return Decision.reject("over the cap")
            if call.args["amount"] > 10:
                return Decision.interrupt("check", approvers=2 if call.args["amount"] > 30 else 1, editable=["amount"])
    """,
}
people = st.sampled_from(["ann", "bo", "cy", "di", "customer"])
operators = st.sampled_from(["di", "olga"])
calls = st.tuples(st.sampled_from(["pay", "send", "look"]), st.sampled_from([5, 20, 40, 40, 70]))
SEEN = Counter()


def when(*reasons):
    def holds(self):
        run = self.run
        return (run.paused_for or (run.route.partition(":")[0] if run.status == "running" else run.status)) in reasons

    return precondition(holds)


class Family(RuleBasedStateMachine):
    bench = None

    def __init__(self):
        super().__init__()
        self.run = self.bench.start("loop", state={"payee": "p0"}).send("right")
        self.runs, self.numbers = [self.run], count(1)
        #: By run: who may not vote, and (call, amount) -> who has approved that since the state last changed.
        self.parties = {self.run.run_id: {"customer"}}
        self.approved = defaultdict(lambda: defaultdict(set))
        #: Each effect that may have happened, and how many repeats operators have accepted.
        self.effects, self.accepted = Counter(), 0

    def attempt(self, action, name):
        before = list(self.run.records)
        try:
            result = action()
        except Refusal as refusal:
            SEEN[refusal.code] += 1
            assert self.run.records == before
            return None
        SEEN[name] += 1
        return result

    def earlier_calls(self, acknowledge):
        results = (fact for run in self.runs for fact in run.facts("tool_result"))
        return {fact["call_id"] for fact in results if acknowledge and "effect" in fact}

    @when("reply")
    @rule(text=st.sampled_from(["right", "right", "wrong"]))
    def reply(self, text):
        self.run.send(text)

    @when("model")
    @rule(batch=st.lists(calls, max_size=3))
    def propose(self, batch):
        made = [
            call(name, **({} if name == "look" else {"amount": n, "to": f"{next(self.numbers):03}"}))
            for name, n in batch
        ]
        SEEN["mixed"] += len({name for name, _ in batch}) > 1
        self.run.reply(*made or ["Done."])

    @when("tool", "tools")
    @rule(status=st.sampled_from(["ok", "ok", "ok", "error", "unknown"]))
    def answer(self, status):
        sent = [each for each in self.run.run.main.calls_in("dispatched") if each["name"] != "look"]
        assert len(sent) <= 1
        for each in sent:
            self.check(each["name"], each["validated"])
            self.effects["fee" if each["name"] == "fee" else each["validated"]["to"]] += status != "error"
        self.run.finish({"error": "no"}, status if sent else "ok")

    def check(self, name, args):
        """A call with effects has reached its tool."""
        run, amount = self.run, args["amount"]
        SEEN[name] += 1
        assert run.facts("message")[-1]["text"] == "right"
        if name == "fee":
            assert args["to"] == run.state["payee"]
            return
        voters = self.approved[run.run_id][args["to"], amount] - self.parties[run.run_id]
        assert len(voters) >= (amount > 10) + (amount > 30)
        SEEN["two approved"] += len(voters) > 1
        earlier = [each for each in run.tool_results if each["name"] in ("pay", "send") and each["status"] == "ok"]
        assert sum(each["args"]["amount"] for each in earlier) + amount <= CAP
        assert all(each["args"]["to"] < args["to"] for each in earlier)
        assert not run.run.main.calls_in("unknown")

    @when("outcome_unknown")
    @rule()
    def resolve(self):
        self.run.resolve(True)

    @when("approval")
    @rule(by=people, index=st.integers(0, 2), amount=st.sampled_from([None, None, None, None, 5, 40, 500]))
    def approve(self, by, index, amount):
        index %= len(self.run.pending_approvals)
        shown = self.run.pending_approvals[index]["args"]
        if self.attempt(lambda: self.run.vote(by, args=amount and {"amount": amount}, index=index), "vote"):
            assert by not in self.parties[self.run.run_id]
            self.approved[self.run.run_id][shown["to"], amount or shown["amount"]].add(by)

    @when("approval")
    @rule(by=people, really=st.booleans())
    def deny(self, by, really):
        self.attempt(lambda: really and self.run.vote(by, "deny"), "deny")

    @when("approval", "reply", "failed")
    @rule(by=operators)
    def edit(self, by):
        SEEN["edit between votes"] += any(each["votes"] for each in self.run.pending_approvals)
        self.run.edit(by, payee=f"p{next(self.numbers)}")
        self.parties[self.run.run_id].add(by)
        self.approved.pop(self.run.run_id, None)

    @when("approval", "reply")
    @rule(by=operators, stage=st.sampled_from(["spend", "charge"]))
    def goto(self, by, stage):
        if self.attempt(lambda: self.run.goto(stage, by), "goto"):
            self.parties[self.run.run_id].add(by)

    @when("approval", "reply")
    @rule(how=st.sampled_from(["cancel", "expire", "expire", None]))
    def stop(self, how):
        how and getattr(self.run, how)()

    @when("failed")
    @rule(acknowledge=st.booleans())
    def resume(self, acknowledge):
        before = len(self.run.facts("acknowledged"))
        if self.attempt(lambda: self.run.resume(*self.earlier_calls(acknowledge)), "resume"):
            self.accepted += len(self.run.facts("acknowledged")) - before

    @when("failed", "cancelled", "completed", "rejected")
    @rule(by=operators, share=st.sampled_from([0.2, 0.5, 0.8, 0.9, 1]), change=st.booleans(), acknowledge=st.booleans())
    def fork(self, by, share, change, acknowledge):
        parent, state = self.run, {"payee": f"p{next(self.numbers)}"} if change else {}
        seq, named = round(parent.seq * share), self.earlier_calls(acknowledge)
        if child := self.attempt(lambda: parent.fork(seq, *named, by=by, **state), "fork"):
            self.runs.append(child)
            self.run, self.parties[child.run_id] = child, {"customer", by}
            self.accepted += sum(fact["type"] == "acknowledged" for facts in child.records for fact in facts)

    @invariant()
    def nothing_is_repeated_unless_an_operator_accepted_that(self):
        assert sum(max(0, times - 1) for times in self.effects.values()) <= self.accepted

    def teardown(self):
        SEEN["second lap"] += sum(fact["to"] == "spend" for fact in self.run.facts("moved")) > 1


def test_no_interleaving_pays_what_was_not_approved_or_pays_it_again(bench, fixed_examples):
    Family.bench = bench
    seeded = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Family, settings=settings(max_examples=100, stateful_step_count=60, **seeded))
    reached = {
        "pay",
        "send",
        "fee",
        "mixed",
        "two approved",
        "edit between votes",
        "second lap",
        "resume",
        "fork",
        "goto",
    }
    assert reached | {"self_approval", "effect_would_repeat", "proof_would_break"} <= set(+SEEN), SEEN
