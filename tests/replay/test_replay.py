"""One project's runs are recorded once, and replayed under the same files and under changed ones."""

import json
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from stepward.storage.machine import execution_arn
from stepward_infra.cli.main import app
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.loopback import LoopbackServer
from stepward_infra.replay import stand_ins
from stepward_infra.replay.player import replay
from stepward_infra.replay.recording import Recording
from support.projects import call, script, until, write_project

CARD = "4111111111111111"
PROJECT = {
    "tools": '''
        import os

        def ran():
            open(os.environ["TRACES"], "a").write("tool\\n")

        @tool(effect="read")
        def look(key: str = "k") -> str:
            """Read."""
            ran()
            return f"value of {key}"

        @tool(undo="unpay")
        def pay(amount: Decimal, card: Detokenise[str] = "") -> dict:
            """Pay."""
            ran()
            return {"paid": amount}

        @tool
        def unpay(amount: Decimal) -> None:
            """Take it back."""
            ran()

        @tool
        def refund(order: str, amount: Decimal) -> str:
            """Refund."""
            ran()
            return "refunded"
    ''',
    "hooks": """
        import os

        @on("ended")
        def tell(event):
            open(os.environ["TRACES"], "a").write("hook\\n")
    """,
    "policy": """
        daily = Limit(1000, of={"pay": "amount"}, per="principal", within=timedelta(days=1))
        one_refund = OncePer(["order"], tools=["refund"])

        @rule(tools=["refund"])
        def large(call, run):
            if call.args["amount"] > 100 and run.claims.get("tier") != "gold":
                terms = {"editable": ["amount"], "timeout": 7200, "remind_after": 600}
                return Decision.interrupt("large", group="CN=Finance,O=Shop", **terms)
            if call.args["amount"] == 7:
                return Decision.confirm("Refund 7?")
    """,
    "flow": """
        from stepward import Vaulted

        agent = Agent(instructions="Help.", tools=["look", "pay", "refund"])
        left = Agent(instructions="Left.", tools=["look"])
        right = Agent(instructions="Right.")

        class Code(BaseModel):
            code: Vaulted[str] = Field(pattern=r"^[0-9]{6}$")

        class Order(Workflow):
            on_cancel = "tidy"

            class State(BaseModel):
                amount: int = 5
                name: Vaulted[str] = Field("Nobody", pattern="^[A-Za-z ]+$")

            @stage(initial=True, collect=Code)
            async def verify(self):
                return Transition.to("charge", update={"amount": self.state.amount + 1})

            @stage(tools=["pay", "unpay"])
            async def charge(self):
                self.say(f"Ticket {self.uuid()} of {self.now()}")
                await self.tools.pay(amount=self.state.amount, card="5555555555554444")
                await self.sleep(60)
                return Transition.complete(await self.wait_for("shipped"))

            @stage(tools=["unpay"])
            async def tidy(self):
                return Transition.complete(await self.undo())

        class Both(Workflow):
            class State(BaseModel):
                lines: list[str] = []

            views = Parallel(branches=[left, right], then="each", initial=True)
            each = ForEach(items="lines", agent=left, concurrency=2)
    """,
    "files": {"infra/local.py": "CLAIMS = ['tier']"},
}
PAID = call("pay", amount=5)
LARGE = call("refund", order="A", amount=500)
FINANCE = "CN=Finance,O=Shop"


def pays(amount, principal):
    return script(call("pay", amount=amount), "Paid.", principal=principal)


def vote(cloud, run, **body):
    headers = {"X-Stepward-Principal": "ann", "X-Stepward-Claims": json.dumps({"cognito:groups": [FINANCE]})}
    target = f"/approvals/{run.pending_approvals[0]['approval_id']}"
    assert cloud.http("POST", target, headers, json.dumps({"decision": "approve", **body}).encode())[0] == 200
    return run.wait()


def slowed(cloud, scenario, meanwhile):
    """A run whose model takes its first turn only once `meanwhile` is done."""
    asked, go, first = threading.Event(), threading.Event(), scenario["model"][0]
    run = cloud.start({**scenario, "model": [lambda _: (asked.set(), go.wait(), first)[-1], *scenario["model"][1:]]})
    until(asked.is_set)
    found = meanwhile(run)
    go.set()
    return run.wait(), found


def lost(cloud):
    run = cloud.run(script(call("refund", order="L", amount=500)))
    cloud.aws.client("stepfunctions").stop_execution(executionArn=execution_arn(cloud.time.load(run.run_id)))
    cloud.advance(7200)
    cloud.sweep()
    assert run.wait().error["code"] == "execution_lost"
    return run


def steered(cloud):
    order = {"workflow": "order", "replies": ["482913"], "context": {"name": "Ada Lovelace"}}
    lanes = {"left": [{"calls": [call("look")]}, {"text": "L"}], "right": [{"text": "R"}]}
    both = {"workflow": "both", "message": "Go", "context": {"lines": ["a", "b", "c"]}, "model": lanes}
    gold = {"tenant": "acme", "claims": {"tier": "gold"}, "key": "K-1"}
    runs = {
        "edited": vote(cloud, cloud.run(script(LARGE, "Done.")).advance(3600), args={"amount": 200}),
        "expired": cloud.run(script(call("refund", order="B", amount=500), "Done.")).expire().resume().cancel(),
        "confirmed": cloud.run(script(call("refund", order="C", amount=7), "Done.", replies=["yes"])),
        "gold": cloud.run(script(call("refund", order="G", amount=500), "Done.", **gold)),
        "resolved": cloud.run(script(PAID, "Done.", tools={"pay": {"crash": "after"}})).resolve(True, {"paid": 5}),
        "token": cloud.run({**script(call("pay", amount=5, card="<VAULT:CARD>"), "Done."), "message": CARD}),
        "outage": cloud.run(script({"errors": ["throttle"], "text": "Back."}, files=["a.pdf"])),
        "shipped": cloud.run({**order, "breakpoints": ["charge"]}).edit_state({"amount": 9}).resume(),
        "undone": cloud.run(order).cancel(),
        "lanes": cloud.run({**both, "items": {"b": [{"text": "B"}]}}),
        "lane_fails": cloud.run({**both, "model": {**lanes, "right": [{"errors": ["denied"]}]}}),
        "cut_off": slowed(cloud, script(PAID, "Done."), lambda run: cloud.client().cancel(run.run_id))[0],
        "paused": slowed(cloud, script("Done."), lambda run: cloud.client().pause(run.run_id))[0].resume(),
    }
    runs["shipped"].signal("shipped", {"by": "van"})
    (key,) = (each for each in cloud.client().keys("one_refund") if each["per"] == {"order": '"C"'})
    cloud.client().free("one_refund", key["key_id"], "returned")
    runs["again"] = cloud.run(script(call("refund", order="C", amount=8), "Done."))
    runs["fork"] = runs["token"].fork(0, acknowledge=[runs["token"].tool_results[0]["call_id"]])
    cloud.client().erase(runs["token"].run_id)
    return runs


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("recorded"), **PROJECT)
    (root / "a.pdf").write_bytes(b"%PDF-1.4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACES", str(root / "traces"))
        with LocalCloud(root, timeout=120) as cloud:
            runs = steered(cloud)
            runs["slow"], runs["quick"] = slowed(cloud, pays(300, "eve"), lambda _: cloud.run(pays(400, "eve")))
            runs["other"] = cloud.run(pays(450, "bob"))
            cloud.advance(timedelta(days=2).total_seconds())
            runs["later"] = cloud.run(pays(450, "eve"))
            runs["lost"] = lost(cloud)
            ledgers = {name: run.ledger for name, run in runs.items()}
        assert set((root / "traces").read_text().split()) == {"tool", "hook"}
        (root / "traces").unlink()
        yield SimpleNamespace(root=root, ledgers=ledgers)
        assert not (root / "traces").exists()  # no replay ran a tool or told a hook


def changed(folder, *edits, **more):
    """The project, with each (file, old text, new text) replaced."""
    sources = PROJECT | more
    for name, old, new in edits:
        assert old in sources[name]
        sources[name] = sources[name].replace(old, new)
    return write_project(folder, **sources)


def replayed(recorded, root, *names, **options):
    recordings = {name: Recording(recorded.ledgers[name]) for name in names or recorded.ledgers}
    outcomes = {each.run_id: each for each in replay(root, list(recordings.values()), **options)}
    return {name: outcomes[each.run.run_id] for name, each in recordings.items()}


def test_all_that_a_ledger_can_hold_replays_the_same_and_what_is_not_compared_is_named(recorded):
    outcomes = replayed(recorded, recorded.root)
    assert {name: each for name, each in outcomes.items() if each.result != "same"} == {}
    partly = {name: " ".join(each.not_compared) for name, each in outcomes.items() if each.not_compared}
    assert set(partly) == {"shipped", "undone"}
    assert all(words in partly["shipped"] for words in ("a value in the vault", "Vaulted fields", "own code writes"))


def test_lowering_a_limit_shows_exactly_the_runs_that_it_would_have_stopped(recorded, tmp_path):
    """The run that began first paid last. Another principal, and another day, have their own room."""
    root = changed(tmp_path, ("policy", "Limit(1000", "Limit(500"))
    outcomes = replayed(recorded, root, "slow", "quick", "other", "later")
    assert [name for name, each in outcomes.items() if each.result != "same" or each.not_compared] == ["slow"]
    first = outcomes["slow"].difference
    assert (first.kind, first.stage, first.then.split()[:2]) == ("verdict", "agent", ["allows", "pay"])
    assert first.now.startswith("rejects pay")
    assert "would pass the limit of 500" in first.now


def test_each_change_shows_where_it_first_matters(recorded, tmp_path):
    root = changed(
        tmp_path,
        ("policy", '"timeout": 7200', '"timeout": 1800'),
        ("policy", "== 7:", "== 6:"),
        (
            "policy",
            "@rule",
            '@rule(tools=["look"])\n        def peeks(call, run):\n            look()\n\n        @rule',
        ),
        ("policy", "daily =", "from functions.tools.kit import look\n        daily ="),
        ("flow", "pay(amount=self.state.amount,", "pay(amount=self.state.amount * 2,"),
    )
    found = replayed(recorded, root, "edited", "confirmed", "undone", "lanes", "fork", "other")
    assert (found["edited"].difference.kind, found["edited"].difference.now) == ("wait", "lets the approval expire")
    assert (found["confirmed"].difference.kind, found["confirmed"].stopped) == (
        "verdict",
        "the result of refund was not recorded",
    )
    assert found["undone"].difference.kind == "call"
    assert '"amount": "12"' in found["undone"].difference.now
    assert (found["lanes"].result, found["fork"].result, found["other"].result) == ("stopped", "stopped", "same")
    assert "look is called as a function" in found["lanes"].stopped
    assert "whose ledger was not given" in found["fork"].stopped
    assert "to take of a limit" in found["other"].not_compared[0]


def test_a_tools_effect_and_timeout_are_held_against_how_its_call_went(recorded, tmp_path):
    root = changed(
        tmp_path,
        ("tools", '@tool(undo="unpay")', '@tool(undo="unpay", effect="idempotent")'),
        ("tools", "@tool\n        def refund", "@tool(timeout=2)\n        def refund"),
    )
    recordings = {name: Recording(recorded.ledgers[name]) for name in ("resolved", "other", "gold", "confirmed")}
    for name, milliseconds in (("gold", 2500), ("confirmed", 1500)):
        for result in recordings[name].results.values():
            result["ms"] = milliseconds
    for result in recordings["confirmed"].results.values():
        result["effect"] = "idempotent"
    outcomes = {each.run_id: each for each in replay(root, list(recordings.values()))}
    crashed, paid, slow, quick = (outcomes[each.run.run_id] for each in recordings.values())
    assert (crashed.difference.kind, crashed.difference.now) == ("call", 'runs it again, as its effect is "idempotent"')
    assert (slow.difference.kind, slow.difference.now) == ("call", "cuts it off after 2 seconds")
    assert (paid.result, quick.result) == ("same", "same")
    assert "whether refund needed more than the one try" in quick.not_compared[0]


def test_a_changed_default_and_a_wider_edit_differ(recorded, tmp_path):
    root = changed(
        tmp_path,
        ("flow", "amount: int = 5", "amount: int = 500"),
        ("policy", '"editable": ["amount"]', '"editable": ["amount", "order"]'),
    )
    found = replayed(recorded, root, "undone", "edited")
    assert found["undone"].difference.now == 'sets {"amount": 501} in its state'
    assert found["edited"].difference.now.endswith("to approve refund, who may edit amount, order")

    first_release = Recording(recorded.ledgers["undone"])
    del first_release.facts[0]["given"]
    (outcome,) = replay(root, [first_release])
    assert (outcome.result, outcome.not_compared[0]) == ("same", "whether the default of amount, name has changed")


FEES = """
    import uuid

    from stepward import Vaulted

    class Fees(Workflow):
        class State(BaseModel):
            name: Vaulted[str] = Field(pattern="^[A-Za-z ]+$")
            ticket: str = Field(default_factory=lambda: uuid.uuid4().hex[:6] + "x")
            fee: int | None = None
            rate: Decimal = Decimal(1)
            unused: int = 0

        @stage(initial=True)
        async def price(self):
            return Transition.to("charge", update={"unused": 1})

        @stage(tools=["pay", "look"])
        async def charge(self):
            await self.tools.look(key=self.state.ticket)
            return Transition.complete(await self.tools.pay(amount=self.state.fee or 5))
"""


def test_beside_a_vaulted_field_a_changed_value_differs_or_is_named(tmp_path):
    def under(update):
        root = write_project(tmp_path, flow=FEES.replace('{"unused": 1}', f'{{"unused": 1, {update}}}'))
        return replay(root, [recording])[0]

    with LocalCloud(write_project(tmp_path, flow=FEES), timeout=120) as cloud:
        recording = Recording(cloud.run({"workflow": "fees", "context": {"name": "Ada Lovelace"}}).ledger)
    assert '"fee": 500' in under('"fee": 500').difference.now
    converted = under('"rate": 2')
    assert (converted.result, converted.not_compared[-1]) == ("same", "what stage price puts in the state as rate")


STATED = """
    from pydantic import field_validator

    class Terms(BaseModel):
        days: int
        fee: int = 1

    class Stated(Workflow):
        class State(BaseModel):
            terms: Terms
            capped: int
            exact: Decimal
            made: int = Field(default_factory=lambda: 1)
            lines: list[str] = Field(default_factory=list)

            @field_validator("capped")
            def cap(cls, value):
                return min(value, 5)

        @stage(initial=True)
        async def only(self):
            return Transition.complete(self.state.terms.fee + self.state.capped + self.state.made)
"""


def test_a_first_state_that_cannot_be_made_again_is_named(tmp_path):
    """Only what validation made of the context is recorded, since a validator may be there to drop something."""
    with LocalCloud(write_project(tmp_path, flow=STATED), timeout=120) as cloud:
        context = {"terms": {"days": 3}, "capped": 50, "exact": 7}
        recording = Recording(cloud.run({"workflow": "stated", "context": context}).ledger)
    converted = "what validation made of the start's terms, capped"
    assert replay(tmp_path, [recording])[0].not_compared == [converted]
    write_project(tmp_path, flow=STATED.replace("lambda: 1", "lambda: 9"))
    assert replay(tmp_path, [recording])[0].not_compared == ["whether the default of made has changed", converted]


def test_a_read_that_kept_failing_is_not_taken_for_the_same_once_it_has_effects(tmp_path):
    alone = {"hooks": "", "flow": 'agent = Agent(instructions="Help.", tools=["look", "pay", "refund"])'}
    with LocalCloud(changed(tmp_path, **alone), timeout=120) as cloud:
        recording = Recording(cloud.run(script(call("look"), "Done.", tools={"look": {"raises": "down"}})).ledger)
    (outcome,) = replay(changed(tmp_path, ("tools", '@tool(effect="read")', "@tool"), **alone), [recording])
    assert "whether look needed more than the one try" in outcome.not_compared[0]


def test_a_stand_in_is_not_cut_off_by_its_tools_timeout(recorded, tmp_path, monkeypatch):
    prepare = stand_ins._Tool.prepare
    monkeypatch.setattr(stand_ins._Tool, "prepare", lambda *args: (time.sleep(1.2), prepare(*args))[1])
    recording = Recording(recorded.ledgers["gold"])
    for result in recording.results.values():
        result["ms"] = 1
    root = changed(tmp_path, ("tools", "@tool\n        def refund", "@tool(timeout=1)\n        def refund"))
    assert replay(root, [recording])[0].result == "same"


def test_a_live_model_is_asked_under_todays_prompt_on_the_recorded_history(recorded, tmp_path):
    model = """
        from stepward.models import ScriptedModel

        def first(request):
            assert request.system == "Be brief."
            return {"calls": [{"name": "pay", "args": {"amount": "450.00"}}]}

        def second(request):
            assert "paid" in request.messages[-1].results[0].text
            return {"text": "Other words."}

        model = ScriptedModel([first, second])
    """
    root = changed(tmp_path, ("flow", "Help.", "Be brief."), model=model)
    found = replayed(recorded, root, "other", "quick", "outage", live_model=True)
    assert [each.result for each in found.values()] == ["same", "differs", "stopped"]
    assert (found["quick"].difference.kind, found["quick"].difference.then) == (
        "model",
        'the model calls pay {"amount": 400}',
    )
    assert "a file, whose bytes were not recorded" in found["outage"].stopped


@pytest.fixture
def cli(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(changed(tmp_path))
    for name, records in recorded.ledgers.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def invoke(*args, code=0):
        result = CliRunner().invoke(app, list(args), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result.output

    return invoke


def test_a_ledger_that_does_not_verify_is_not_replayed_and_the_others_are(cli, tmp_path):
    lines = (tmp_path / "quick.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "forged.jsonl").write_text("".join(lines).replace("400", "40"))
    (tmp_path / "cut.jsonl").write_text("".join(lines[:-1]))
    shown = cli("replay", "--file", "forged.jsonl", "--file", "cut.jsonl", "--file", "lost.jsonl", code=1)
    assert "run_ended" not in shown  # a line of the log
    assert "does not match its hash" in shown
    assert "stops before the run pauses or ends" in shown
    assert "same: 1, unverified: 2." in shown


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ([], "give a run's id"),
        (["--since", "last week"], "--since takes"),
        (["--since", "999999w"], "--since takes"),
        (["--file", "none.jsonl"], "cannot read"),
        (["--file", "other.jsonl", "--workflow", "order"], "nothing to replay"),
        (["--file", ".", "--scenario", "new.yaml"], "takes one run"),
        (["--file", "other.jsonl", "--scenario", "quick.jsonl"], "exists already"),
        (["--file", "resolved.jsonl", "--scenario", "new.yaml"], "takes a resolution, which a scenario cannot"),
        ([f"r{n}" for n in range(1001)], "1000 runs at most"),
    ],
)
def test_bad_input_is_named(cli, args, problem):
    assert problem in cli("replay", *args, code=2)


def test_runs_are_listed_from_the_api_and_a_fork_brings_its_parent(cli, recorded):
    by_id = {records[0]["run_id"]: records for records in recorded.ledgers.values()}
    fork, parent, old = (Recording(recorded.ledgers[name]).run for name in ("fork", "token", "edited"))

    def api(method, target, headers, body):
        run_id = target.split("/")[2] if "/events" in target else None
        listed = [{"run_id": run.run_id, "created_at": run.created_at} for run in (fork, fork, old)]
        listed[0]["run_id"] = "gone"
        if run_id == "gone":
            return 404, {}, b'{"detail": "there is no run gone"}'
        return 200, {}, json.dumps({"events": by_id.get(run_id), "runs": listed, "next": None}).encode()

    with LoopbackServer(0).serve(api) as server:
        report = cli("replay", "--since", fork.created_at, "--url", server.url, "--json", code=3)
    results = [(each["run_id"], each["result"]) for each in report["runs"]]
    assert results == [("gone", "stopped"), (parent.run_id, "same"), (fork.run_id, "same")]


def test_a_run_becomes_a_scenario_that_fails_once_the_files_change(cli, tmp_path):
    assert "It passes" in cli("replay", "--file", "token.jsonl", "--scenario", "events/token.yaml")
    text = (tmp_path / "events/token.yaml").read_text()
    assert "<VAULT:CARD>" in text
    assert CARD not in text
    changed(tmp_path, ("policy", "Limit(1000", "Limit(1"), hooks="")
    assert "expect.calls: there was no call of pay" in cli("run", "events/token.yaml", code=1)


def test_a_scenario_fails_once_a_call_is_no_longer_asked_about(cli, tmp_path):
    assert "It passes" in cli("replay", "--file", "edited.jsonl", "--scenario", "edited.yaml")
    assert "It passes" in cli("replay", "--file", "confirmed.jsonl", "--scenario", "confirmed.yaml")
    changed(tmp_path, ("policy", 'group="CN=Finance,O=Shop", ', ""), ("policy", "== 7:", "== 6:"), hooks="")
    assert FINANCE in cli("run", "edited.yaml", code=1).partition("expect.gates: nobody was asked")[2]
    assert "expect.gates: nobody was asked" in cli("run", "confirmed.yaml", code=1)


def test_a_scenario_keeps_each_items_own_turns(cli):
    assert cli("replay", "--file", "lanes.jsonl", "--scenario", "lanes.json", "--json")["passes"]
