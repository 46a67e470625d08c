"""Each line that ends in `# SWnnn` gets that warning, and the good code beside it gets none."""

import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.init import create_project, template_names
from stepward_infra.cli.main import app
from stepward_infra.compiler.project import read_project
from stepward_infra.compiler.warnings import find_warnings
from support.projects import write_project
from support.sources import assert_marked, refusal

AGENT = 'agent = Agent("Help.")'


def warned(root, **sources):
    warnings = find_warnings(read_project(write_project(root, **{"flow": AGENT, **sources})))
    assert_marked(root, SimpleNamespace(problems=warnings))
    return warnings


def gated(name, rest, proof="confirm:paying -> [refund]"):
    return f"""
class {name}(Workflow):
    proofs = [{proof!r}]
    @stage(initial=True)
    async def confirm(self):
        return Transition.to("paying") if await self.ask("Sure?") == "yes" else Transition.reject("no")
{rest}"""


def paying(options="", mark="", then="chat"):
    return f"""
    @stage(tools=["refund"], {options})
    async def paying(self):{mark}
        await self.tools.refund(amount=5)
        return Transition.to({then!r})
"""


BACK = '    chat = Agent("Chat.", handoffs=["paying"])\n'
END = '    chat = Agent("Chat.")\n'
CYCLE = gated("Cycle", paying() + BACK)


def test_a_cycle_behind_a_gate(tmp_path):
    flows = [
        gated("Handoff", paying(mark="  # SW101") + BACK),
        gated("Retry", paying('on_error="paying"', "  # SW101") + END),
        gated("ByStage", paying(mark="  # SW101") + BACK, "confirm -> [paying]"),
        gated("Once", paying("max_visits=1") + BACK),
        gated("Regated", paying() + BACK.replace("paying", "confirm")),
        gated("Amended", paying('on_approval_denied="amend"') + END + '    amend = Agent("Amend.", then="paying")'),
        gated("Reads", '    paying = Agent("Look.", tools=["look"], then="chat")\n' + BACK, "confirm -> [look]"),
        gated(
            "Aside",
            """
    @stage(collect=Order, digressions=["undo"])
    async def paying(self):
        return Transition.complete()
    undo = Agent("Refund.", tools=["refund"])  # SW101
""",
        ),
    ]
    first, *_ = warned(tmp_path, flow="class Order(BaseModel):\n    order: str\n" + "".join(flows))
    assert first.message.endswith("paying -> chat -[handoff]-> paying")


def test_a_cycle_in_a_runbook_is_reported_and_silenced_in_the_same_way(tmp_path):
    runbook = """
        initial: check
        proofs: ["check:paying -> [pay]"]
        nodes:
          check:
          paying: {tools: [pay], in_hook: {type: tool, name: pay, args: {amount: "5"}}}
          done:
        edges: [{from: check, to: paying}, {from: paying, to: paying}, {from: paying, to: done}]
    """
    for text, codes in ((runbook, ["SW101"]), (runbook.replace("}}}", "}}}  # stepward: ignore[SW101] by design"), [])):
        project = read_project(write_project(tmp_path, files={"state_machines/book.yaml": text}))
        assert [each.code for each in find_warnings(project)] == codes


def test_a_slot_that_is_collected_again_after_its_gate(tmp_path):
    def flow(name, form, then="paying", mark=""):
        return f"""
class {name}(Workflow):
    proofs = ["verify:later -> [refund]"]
    @stage(initial=True, collect=Order)
    async def intake(self):
        return Transition.to("verify")
    @stage(tools=["look"])
    async def verify(self):
        slots = self.slots
        return Transition.to("later") if await self.tools.look(key=slots.order) else Transition.reject("no")
    @stage(collect={form}){mark}
    async def later(self):
        return Transition.to({then!r})
    paying = Agent("Refund.", tools=["refund"])
"""

    forms = """
class Order(BaseModel):
    order: str
    note: str
class Details(Order):
    reason: str
class Note(BaseModel):
    note: str
"""
    survey = flow("Survey", "Order").replace("verify:later", "verify:paying").replace('to("later")', 'to("paying")')
    survey = survey.replace("return Transition.to('paying')", "return Transition.complete()")
    survey = survey.replace('["refund"])', '["refund"], then="later")')
    (warning,) = warned(
        tmp_path, flow=forms + flow("Swap", "Details", mark="  # SW102") + flow("Other", "Note") + survey
    )
    assert "change order after the gate 'verify'" in warning.message


def test_a_decimal_that_is_read_as_text(tmp_path):
    shared = """
        from typing import Annotated
        Money = Annotated[Decimal, Field(decimal_places=2)]
        class Account(BaseModel):
            owed: "Money | None"
            limit: Decimal = Field(gt=0)
            lines: list[Decimal]
            open: bool
    """
    tools = """
        from functions.shared.types import Account
        @tool(effect="read")
        def balance() -> Decimal: ...
        @tool(effect="read")
        def account() -> Account: ...
        @tool(effect="read")
        def loose() -> dict:
            return {"owed": Decimal(0), "count": 0}
    """
    flow = """
        class Flow(Workflow):
            class State(BaseModel):
                credit: Decimal = Decimal(0)
                amount: Decimal = Field(gt=0)

            async def funds(self):
                return await self.tools.balance()

            @stage(tools=["balance", "account", "loose"], requires=["amount", "credit"])  # SW103
            async def work(self):
                account, loose = None, None
                found = await self.tools.account()
                if await self.tools.balance(): ...  # SW103
                if not await self.funds(): ...  # SW103
                if found.open and found["owed"]: ...  # SW103
                if found.get("owed"): ...  # SW103
                if found.lines[0]: ...  # SW103
                if found.limit != 0: ...  # SW103
                if (await self.tools.loose())["owed"]: ...  # SW103
                if self.state.credit: ...  # SW103
                if found and found.open and found.limit and found.lines and self.state.amount: ...
                if found.owed is None or Decimal(found.owed) or (await self.tools.loose())["count"]: ...
                funds = await self.funds()
                funds = Decimal(funds)
                return Transition.complete((found.owed or "0") if funds else None)
    """
    warned(tmp_path, shared=shared, tools=tools, flow=flow)


def test_a_gate_that_passes_unless_a_check_gives_some_text(tmp_path):
    tools = """
        from typing import Literal
        @tool(effect="read")
        def relayed(code: Detokenise[str]) -> dict:
            return bank(code)
        @tool(effect="read")
        def declared(code: Detokenise[str]) -> dict[str, Literal["ok", "denied"]]:
            return bank(code)
        @tool(effect="read")
        def written(code: Detokenise[str]) -> str:
            return "ok" if bank(code) else "no match"
        @tool(effect="read")
        def public(code: str) -> str:
            return bank(code)
    """
    flow = """
        class Flow(Workflow):
            proofs = ["verify:paying -> [paying]"]
            @stage(initial=True, tools=["relayed", "declared", "written", "public"])
            async def verify(self):
                verdict = (await self.tools.relayed(code=""))["verdict"]
                if verdict in ("denied", "locked"):  # SW104
                    return Transition.reject("no")
                if verdict != "denied":  # SW104
                    return Transition.to("paying")
                if self.message:
                    return Transition.reject("no") if verdict == "locked" else Transition.to("paying")  # SW104
                if verdict != "ok":
                    return Transition.reject("no")
                if verdict == "ok":
                    return Transition.to("paying")
                if (await self.tools.declared(code="")).verdict == "denied":
                    return Transition.reject("no")
                if await self.tools.written(code="") == "no match":
                    return Transition.reject("no")
                if await self.tools.public(code="") == "no match":
                    return Transition.reject("no")
                return Transition.to("paying")
            paying = Agent("Pay.")
    """
    warned(tmp_path, tools=tools, flow=flow)


def test_a_rule_or_a_hook_that_nothing_calls(tmp_path):
    flow = f"""
        {AGENT}
        @rule  # SW110
        def stray(call, run): ...
        @on("ended")  # SW110
        def unheard(event): ...
    """
    shared = """
        @rule(tools=["pay"])  # SW110
        def forgotten(call, run): ...
        @rule
        def imported(call, run): ...
    """
    warned(tmp_path, flow=flow, shared=shared, policy="from functions.shared.types import imported as cap")


def test_a_decision_that_is_not_returned(tmp_path):
    policy = """
        def cap(call):
            return Decision.reject("too much") if call.args["amount"] > 5 else None

        @rule
        def slips(call, run):
            Decision.reject("no")  # SW111
            Decision.interrupt("ask") if call.risk == "high" else None  # SW111
            cap(call)  # SW111
            unused = Decision.reject("no")  # SW111
            print(Decision.allow())
            verdict = cap(call)
            return verdict or Decision.interrupt("ask")
    """
    warned(tmp_path, policy=policy)


def test_totals(tmp_path):
    tools = """
        from typing import Annotated
        from pydantic import AfterValidator, PositiveInt, condecimal, field_validator
        Money = Annotated[Decimal, Field(gt=Decimal(0))]
        class Line(BaseModel):
            price: Decimal
            count: int = Field(ge=0)
        class Checked(BaseModel):
            price: Decimal
            @field_validator("price")
            def positive(cls, price): ...
        @tool
        def credit(
            amount: Decimal, low: Annotated[int, Field(ge=-5)], lines: list[Line], checked: Checked, money: Money,
            whole: PositiveInt, con: condecimal(gt=0), own: Annotated[int, AfterValidator(abs)], tested: float,
            note: str, secret: Detokenise[int], fee: Decimal | None = Field(None, ge=0),
        ): ...
    """
    policy = """
        TOOL = "credit"
        @rule(tools=[TOOL])
        def limits(call, so_far):
            if call.args["tested"] <= 0:
                return Decision.reject("not positive")
            so_far.total("credit", "amount")  # SW112
            so_far.total(TOOL, argument="lines.price")  # SW112
            sum(each.args["low"] for each in call.batch)  # SW112
            so_far.total("credits", "amount")  # SW113
            so_far.count("credits")  # SW113
            so_far.total(call.name, "amuont")  # SW113
            so_far.total("credit", "lines.cost")  # SW113
            so_far.total("credit", "note")  # SW113
            so_far.total("credit", "secret")  # SW113
            so_far.total("credit", "lines.count") + so_far.total("credit", "checked.price") + so_far.count(TOOL)
            so_far.total("credit", "money") + so_far.total("credit", "whole") + so_far.total("credit", "con")
            so_far.total("credit", "own") + so_far.total("credit", "fee") + so_far.total("credit", "tested")
            call.args["note"].count("x") + sum(abs(each.args["amount"]) for each in call.batch)
    """
    assert "did you mean 'credit'?" in [each.fix for each in warned(tmp_path, tools=tools, policy=policy)]


def test_a_guarded_tool_that_is_handed_on(tmp_path):
    tools = """
        @tool(effect="read")
        def look(order: str): ...
        @tool(effect="read", requires_approval=True)
        def refund(order: str): ...
        @tool
        def bulk(orders: list[str]):
            pool.map(refund, orders)  # SW120
            Thread(target=refund)  # SW120
            pool.map(look, orders)
        @tool
        def note(refund: str):
            print(refund)
    """
    warned(tmp_path, tools=tools)


def test_a_collecting_stage_with_no_model_to_fall_back_on(tmp_path):
    flow = """
        class Order(BaseModel):
            order: str
        class Flow(Workflow):
            @stage(collect=Order)
            async def intake(self):  # SW121
                return Transition.complete()
    """
    assert find_warnings(read_project(write_project(tmp_path, flow=flow))) == []
    assert find_warnings(read_project(write_project(tmp_path, model="model = make()"))) == []
    warned(tmp_path, flow=flow, model="fast = make()")


def test_errors_for_a_missing_await_and_for_a_timer(tmp_path):
    flow = """
        import asyncio
        from asyncio import timeout
        class Flow(Workflow):
            async def screen(self, code):
                return await self.tools.check(code=code)
            @stage(tools=["check"])
            async def work(self):
                codes = self.state.codes
                all(self.tools.check(code=each) for each in codes)  # SW031
                sum([self.screen(each) for each in codes])  # SW031
                [each for each in codes if self.tools.check(code=each)]  # SW031
                bool(self.ask("Sure?"))  # SW031
                checks = [self.screen(each) for each in codes]
                any(checks)  # SW031
                if asyncio.gather(*checks): ...  # SW031
                all([asyncio.gather(*checks)])  # SW031
                if not asyncio.create_task(self.screen(1)): ...  # SW031
                await asyncio.wait_for(self.ask("Sure?"), 2)  # SW033
                await asyncio.wait(checks, timeout=2)  # SW033
                async with timeout(2): ...  # SW033
                await asyncio.wait_for(self.ask("Sure?"), timeout=None)
                await asyncio.wait(checks)
                if checks and all(await asyncio.gather(*checks)) and all([await each for each in checks]): ...
                return Transition.complete()
    """
    assert_marked(tmp_path, refusal(tmp_path, flow))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(app, args, catch_exceptions=False)


@pytest.mark.parametrize("command", ["check", "verify", "compile"])
def test_a_warning_fails_a_command_only_with_strict(cli, tmp_path, command):
    write_project(tmp_path, flow=CYCLE)
    plain, strict = cli(command), cli(command, "--strict", "--json")
    assert (plain.exit_code, strict.exit_code) == (0, 1)
    (warning,) = json.loads(strict.stdout)["warnings"]
    assert "warning: {file}:{line}: {code} {message}; {fix}\n".format_map(warning) in plain.stderr
    assert not json.loads(strict.stdout).get("ok")


def test_verify_warns_about_a_claim_that_it_is_given(cli, tmp_path):
    write_project(tmp_path, flow=CYCLE.replace("proofs = ", "# "))
    assert cli("verify", "--strict").exit_code == 0
    assert "SW101" in cli("verify", "--dominates", "confirm:paying -> [refund]").stderr


@pytest.mark.parametrize(
    ("above", "beside", "fix"),
    [
        ("", "# stepward: ignore[SW101] each refund is approved", None),
        ("# stepward: ignore[SW102, SW101]: approved", "", None),
        ("", "# stepward: ignore[SW101] -  # noqa", "give a reason"),
        ("", "# stepward: ignore[SW102] another code", "max_visits"),
        ("# stepward: ignore[SW101] too far\n", "", "max_visits"),
    ],
)
def test_a_warning_is_silenced_where_it_stands_and_only_with_a_reason(tmp_path, above, beside, fix):
    flow = CYCLE.replace("    async def paying(self):", f"    {above}\n    async def paying(self):  {beside}")
    warnings = find_warnings(read_project(write_project(tmp_path, flow=flow)))
    assert [fix in each.fix for each in warnings] == ([True] if fix else [])


@pytest.mark.parametrize("template", template_names())
def test_a_template_passes_strict(cli, tmp_path, template):
    create_project(tmp_path, template)
    assert cli("compile", "--check", "--strict").exit_code == 0


def test_effects_that_a_cancel_cannot_stop_because_they_are_in_the_clean_up(tmp_path):
    tools = "".join(
        f'@tool({options})\ndef {name}():\n    """It."""\n'
        for name, options in [
            ("hold", 'undo="free"'),
            ("free", ""),
            ("pay", ""),
            ("tell", ""),
            ("see", 'effect="read"'),
        ]
    )
    flow = """
        class Late(Workflow):
            on_cancel = "tidy"
            on_timeout = "tidy"
            work = Agent("A", initial=True, tools=["hold", "free"])
            tidy = Agent("B", tools=["tell", "free"], then="report")
            report = Agent("C", tools=["see", "free"], then="anyway")
            anyway = Agent("D", tools=["pay"])  # SW105

        class Anyway(Workflow):
            on_cancel = "tidy"
            work = Agent("A", initial=True, tools=["pay"], on_approval_denied="tidy")
            tidy = Agent("B", tools=["pay"])  # SW105

        class Fee(Workflow):
            on_cancel = "tidy"
            work = Agent("A", initial=True, tools=["pay"])
            tidy = Agent("B", then="charge")
            charge = Agent("C", tools=["pay"])

        class Plain(Workflow):
            on_timeout = "tidy"
            work = Agent("A", initial=True)
            tidy = Agent("B", then="charge")
            charge = Agent("C", tools=["pay"])
    """
    first, _ = warned(tmp_path, tools=tools, flow=flow)
    assert first.message == "a cancel does not stop stage 'anyway' from calling pay: it is part of the clean-up"
