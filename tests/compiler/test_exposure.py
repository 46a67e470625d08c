"""`verify --exposure` claims what the declarations enforce, and no more."""

import json
import re
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from support.sources import write

TYPES = """
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from pydantic import BaseModel, Field
from stepward import Detokenise, tool
from functions.shared.types import Doubled

class Order(BaseModel):
    order_id: str
    cards: list[str]
    refundable: Decimal

class Line(BaseModel):
    sku: str
    price: Annotated[int, Field(ge=0, le=10)]

@tool(effect="read")
def find_order(order_id: str) -> Order: ...
@tool(effect="read")
def check_code(order_id: str) -> bool: ...
@tool
def credit(amount: Decimal): ...
@tool(requires_approval=True)
"""
SHARED = """
from typing import Annotated
from pydantic import AfterValidator, Field
def double(value): return value * 2
Doubled = Annotated[int, Field(ge=0, le=100), AfterValidator(double)]
"""
PARAMETERS = "order_id: str, amount: Annotated[Decimal, Field(gt=0, le=500)], card: str"
FLOW = """
class Shop(Workflow):
    proofs = ["verify:pay -> [refund]"]
    @stage(initial=True, tools=["check_code", "find_order"])
    async def verify(self): return Transition.to("pay")
    pay = Agent("Pay.", tools=["refund"])
"""
ASKS = 'otherwise=Decision.interrupt("look", approvers=2, group="finance")'


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(policy, *options, parameters=PARAMETERS, flow=FLOW, others=None):
        files = {
            "functions/shared/types.py": SHARED,
            "functions/tools/shop.py": f"{TYPES}def refund({parameters}): ...",
            "functions/policy.py": f"from stepward import *\n{textwrap.dedent(policy)}",
        }
        write(tmp_path, flow, files | (others or {}))
        return CliRunner().invoke(app, ["verify", *options], catch_exceptions=False)

    return invoke


@pytest.fixture
def exposure(verify):
    def of_refund(policy, **sources):
        said = json.loads(verify(policy, "--exposure", "--json", **sources).stdout)
        assert "exposure" in said, said
        return next(each for each in said["exposure"] if each["tool"] == "refund")

    return of_refund


def bounds(exposure, of="amount"):
    (most,) = (each for each in exposure["most"] if each["of"] == of)
    run, window = most["in_a_run"], most["in_a_window"]
    return (
        None if run == "unbounded" else run["most"],
        None if window == "unbounded" else [(each["most"], each["per"], each["within"]) for each in window],
        [each["most"] for each in most["other_ceilings"]],
    )


def test_the_table_is_the_manuals(verify):
    policy = f"""
        verified = After("check_code", tools=["refund"], same=["order_id"], returned=True)
        as_ordered = After("find_order", tools=["refund"], equal={{"card": "cards"}},
                           at_most={{"amount": "refundable"}})
        once = OncePer(["order_id"], tools=["refund"])
        few = Limit(3, of=["refund"])
        daily = Limit(2000, of={{"refund": "amount", "credit": "amount"}}, per="principal", within=86400)
        hourly = Limit(9000, of={{"refund": "amount"}}, per="deployment", within=3600, {ASKS})
        @rule(tools=["refund"])
        def large_refunds(call, run): ...
        @rule(tools=["credit"], reads=["refund"])
        def other(call, run): ...
    """
    manual = (Path(__file__).parents[2] / "docs/proofs.md").read_text()
    printed = verify(policy, "--exposure").stdout
    assert re.findall(r"\$ stepward verify --exposure\n(.*?)```", manual, re.DOTALL) == [printed], printed


SUM = 'a = Limit(90, of={"refund": "amount"}'
BOUNDS = {
    "nothing": ("", (None, None, [])),
    "evidence": (
        'a = After("find_order", tools=["refund"], at_most={"amount": "refundable"}, uses=1)',
        (None, None, []),
    ),
    "run": (f"{SUM})", ("90", None, [])),
    "run in a window": (f"{SUM}, within=60)", (None, None, ["90"])),
    "principal": (f'{SUM}, per="principal")', ("90", [("90", "principal", None)], [])),
    "window": (f'{SUM}, per="deployment", within=60)', (None, [("90", "deployment", 60)], [])),
    "key": (f'{SUM}, per=["card"])', (None, None, ["90"])),
    "asks": (f'{SUM}, per="deployment", {ASKS})', (None, None, ["90"])),
    "rejects": (f'{SUM}, otherwise=Decision.reject("no"))', ("90", None, [])),
    "count": ('a = Limit(2.5, of=["refund", "credit"])', ("1000", None, [])),
    "once": ('a = OncePer(["card"], tools=["refund"])', (None, None, ["500"])),
    "tightest": (f'{SUM})\nb = Limit(2, of=["refund"])', ("90", None, [])),
    "another tool": ('a = Limit(90, of={"credit": "amount"})', (None, None, [])),
}


@pytest.mark.parametrize(("policy", "expected"), BOUNDS.values(), ids=BOUNDS)
def test_what_is_a_bound(exposure, policy, expected):
    assert bounds(exposure(policy)) == expected


@pytest.mark.parametrize(
    ("declared", "of", "most", "may_be_negative"),
    [
        ("int", "amount", None, False),
        ("Annotated[int, Field(le=100)]", "amount", "300", True),
        ("Annotated[Decimal, Field(gt=0, lt=Decimal('0.1'))]", "amount", "0.3", False),
        ("Literal[5, 20]", "amount", "60", False),
        ("Annotated[int, Field(ge=0, le=100)] = 700", "amount", "2100", False),
        ("Annotated[Decimal, Field(ge=0, le=100)] = '700'", "amount", None, False),
        ("Annotated[int, Field(ge=0, le=100)] | None", "amount", None, False),
        ("Annotated[int, Field(ge=0, le=100)] | float", "amount", None, False),
        ("Annotated[int, Field(json_schema_extra={'maximum': 100})]", "amount", None, False),
        ("Doubled", "amount", None, False),
        ("Detokenise[Annotated[int, Field(ge=0, le=100)]]", "amount", None, False),
        ("Line", "amount.price", "30", False),
        ("Line = Line.model_construct(sku='a', price=99)", "amount.price", None, False),
        ("list[Line]", "amount.price", None, False),
        ("Annotated[list[Line], Field(max_length=4)]", "amount.price", "120", False),
    ],
)
def test_a_count_times_a_maximum(exposure, declared, of, most, may_be_negative):
    found = exposure('a = Limit(3, of=["refund"])', parameters=f"amount: {declared}")
    assert (bounds(found, None)[0], bounds(found, of)[0]) == ("3", most)
    assert found["most"][1]["may_be_negative"] is may_be_negative


@pytest.mark.parametrize(
    ("declared", "options", "free", "flagged"),
    [
        ("str", "", ["key"], True),
        ("str", 'same={"key": "order_id"}', ["key"], True),
        ("str", 'same={"key": "order_id"}, returned={"refundable": 1}', [], True),
        ("str", 'equal={"key": "order_id"}', [], False),
        ("str", f'equal={{"key": "order_id"}}, {ASKS}', ["key"], True),
        ("list[str]", 'equal={"key": "cards"}', [], True),
        ("Line", "", ["key.sku", "key.price"], True),
        ("Line", 'equal={"key.sku": "cards"}', ["key.price"], False),
        ("dict[str, int]", "", ["key"], True),
        ("int | str", "", ["key"], True),
        ("int", 'at_most={"key": "refundable"}', ["key"], False),
        ("date", "", ["key"], False),
        ("Literal['a', 'b']", "", ["key"], False),
    ],
)
def test_what_a_model_may_choose_and_spell(exposure, declared, options, free, flagged):
    policy = f'once = OncePer(["key"], tools=["refund"])\na = After("find_order", tools=["refund"], {options})'
    found = exposure(policy, parameters=f"key: {declared}")
    assert [each["name"] for each in found["arguments"] if each["free"]] == free
    assert found["free_keys"] == ([{"invariant": "once", "argument": "key"}] if flagged else [])


SECOND = '    @stage(tools=["refund"])\n    async def other(self): return Transition.complete()\n'


@pytest.mark.parametrize(
    ("claim", "bypass", "gates"),
    [
        ("verify:pay -> [pay]", False, ["verify:pay -> [refund]"]),
        ("verify:pay -> [pay]", True, []),
        ("verify:pay -> [refund]", True, []),
    ],
)
def test_a_gate_holds_for_every_stage_that_lists_the_tool(exposure, claim, bypass, gates):
    flow = FLOW.replace("verify:pay -> [refund]", claim)
    found = exposure(
        "", flow=flow.replace("initial=True", 'initial=True, on_error="other"') + SECOND if bypass else flow
    )
    assert found["gates"] == gates
    assert found["callers"] == [{"stage": "pay", "by": "model"}, *([{"stage": "other", "by": "code"}] * bypass)]


@pytest.mark.parametrize(
    ("options", "tools"),
    [
        ([], ["desk credit", "shop refund"]),
        (["--workflow", "shop"], ["shop refund"]),
        (["state_machines/desk.py"], ["desk credit"]),
    ],
)
def test_choosing_workflows(verify, options, tools):
    desk = {"state_machines/desk.py": 'from stepward import Agent\ndesk = Agent("A", tools=["credit", "find"])'}
    said = json.loads(verify("print('noise')", "--exposure", "--json", *options, others=desk).stdout)
    assert list(said) == ["proofs", "warnings", "exposure"]
    assert [f"{each['workflow']} {each['tool']}" for each in said["exposure"]] == tools


def test_only_exposure_runs_the_project(verify):
    plain, exposed = verify("raise SystemExit", "--json"), verify("raise SystemExit", "--json", "--exposure")
    assert (plain.exit_code, list(json.loads(plain.stdout))) == (0, ["proofs", "warnings"])
    assert (exposed.exit_code, [each["code"] for each in json.loads(exposed.stdout)["problems"]]) == (1, ["SW043"])


def test_a_file_outside_any_project_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flow.py").write_text('from stepward import Agent\na = Agent("A", tools=["pay"])')
    done = CliRunner().invoke(app, ["verify", "flow.py", "--exposure"], catch_exceptions=False)
    assert (done.exit_code, "SW001 this file is in no project" in done.stderr) == (2, True)
