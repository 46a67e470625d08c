"""What `compile` says of invariants. Each line that ends in `# SWnnn` gets that code, and no other line gets any."""

import textwrap
from types import SimpleNamespace

import pytest

from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.problems import CompileError
from stepward_infra.compiler.project import read_project
from stepward_infra.compiler.warnings import find_warnings
from support.sources import assert_marked, refusal, write

IMPORTS = "from stepward import After, Decision, Limit, OncePer, rule\n"
TOOLS = """
    from collections.abc import Sequence
    from dataclasses import dataclass
    from datetime import date
    from decimal import Decimal
    from enum import Enum
    from typing import Any, Literal
    from pydantic import BaseModel, Field, computed_field, field_serializer
    from stepward import Detokenise, tool

    class Status(Enum):
        OPEN = "open"
        SHUT = "shut"

    @dataclass
    class Line:
        sku: str
        price: Decimal

    class Order(BaseModel):
        order_id: str = Field(alias="orderId")
        total: Decimal
        count: int
        status: Status
        paid: bool | None
        due: date
        cards: Sequence[str]
        lines: list[Line]
        pair: tuple[str, int]
        parent: "Order | None"
        prices: dict[str, Decimal]
        extra: Any
        hidden: str = Field(exclude=True)
        shown: int
        @computed_field
        def refundable(self) -> Decimal: ...
        @field_serializer("shown")
        def show(self, value): ...

    class Payee(BaseModel):
        payee_name: str = Field(alias="payeeName")
        iban: Detokenise[str]

    @tool(effect="read")
    def order(order_id: str, skus: list[str], kind: Literal["a", "b"], payee: Payee, line: Line) -> Order: ...
    @tool(effect="read")
    def loose(order_id: str): ...
    @tool(effect="read")
    def verdict(order_id: str) -> Literal["clear", "hit"]: ...
    @tool
    def pay(
        order_id: str, amount: Decimal, count: int, rush: bool, card: Detokenise[str], pin: Detokenise[int],
        skus: list[str], counts: list[int], lines: list[Line], line: Line, payee: Payee, kind: Literal["c"], on: date,
    ) -> str: ...
"""
EVERYTHING = 'a = Agent("A", tools=["order", "loose", "verdict", "pay", "check", "find", "send"])'


def files(policy, **others):
    return {"functions/tools/shop.py": TOOLS, "functions/policy.py": IMPORTS + textwrap.dedent(policy), **others}


def refused(root, policy, flow=EVERYTHING, **others):
    error = refusal(root, flow, files(policy, **others), read=compile_project)
    assert_marked(root, error)
    return [f"{each.message}; {each.fix}" for each in error.problems]


def afters(*rows):
    """An `After` of `order`, for `pay`, with each row's options."""
    split = (row.partition("  # ") for row in rows)
    return "".join(f'i{n} = After("order", tools=["pay"], {a}){b}{c}\n' for n, (a, b, c) in enumerate(split))


def test_sound_invariants_change_neither_the_definition_nor_the_machine(tmp_path):
    policy = afters(
        'same=["order_id", "skus", "payee", "payee.payee_name", "line"]',
        'same={"lines.sku": "skus", "card": "order_id"}',
        'equal={"card": "cards", "skus": "lines.sku", "order_id": "parent.parent.order_id", "count": "total"}',
        'equal={"lines": "lines", "on": "due", "pin": "cards.0", "counts": "pair.1"}',
        'at_most={"amount": "refundable", "counts": "lines.price", "lines.price": "lines.0.price"}',
        'returned={"status": "open", "paid": True, "total": 1.5, "count": 2.0, "pair": ["a", 1], "lines.sku": "x"}',
    )
    policy += 'once = OncePer(["order_id", "payee.payee_name"], tools=["pay"])\nalias = once\n'
    policy += 'cap = Limit(5, of={"pay": "lines.price", "send": "amount"}, per="principal")\n'
    bound, bare = (compile_project(write(tmp_path, EVERYTHING, files(each))) for each in (policy, ""))
    assert bound.warnings == []
    assert (bound.machines, bound.manifests["a"].graph) == (bare.machines, bare.manifests["a"].graph)


def test_unknown_names(tmp_path):
    policy = """
        a = After("ordr", tools=["pay"])  # SW050
        b = Limit(1, of=["pay", "pey"])  # SW050
        c = OncePer(["amount"], tools=["pay", "send", "find"])  # SW051
        d = After("order", tools=["pay"], same={"order_id": "id_order"})  # SW051
        e = OncePer(["payee.payeeName"], tools=["pay"])  # SW051
        f = After("order", tools=["pay"], at_most={"amount": "lines.prise"})  # SW052
        g = After("order", tools=["pay"], returned={"orderId": "x"})  # SW052
        h = After("check", tools=["pay"], returned={"ok": True})  # SW052
        @rule(tools=["pay"], reads=["order", "verdit"])  # SW050
        def history(call, run): ...
    """
    assert refused(tmp_path, policy) == [
        "invariant 'a' names unknown tool 'ordr'; did you mean 'order'?",
        "invariant 'b' names unknown tool 'pey'; did you mean 'pay'?",
        "invariant 'c' names 'amount', which 'find' does not take; it has order_id",
        "invariant 'd' names 'id_order', which 'order' does not take; did you mean 'order_id'?",
        "invariant 'e' names 'payee.payeeName', which 'pay' does not take; did you mean 'payee.payee_name'?",
        "invariant 'f' reads 'lines.prise', which the result of 'order' does not have; did you mean 'lines.price'?",
        "invariant 'g' reads 'orderId', which the result of 'order' does not have; did you mean 'order_id'?",
        "invariant 'h' reads 'ok', which the result of 'check' does not have; it is a bool",
        "rule 'history' reads unknown tool 'verdit'; did you mean 'verdict'?",
    ]


def test_types_that_cannot_be_compared(tmp_path):
    policy = afters(
        'equal={"order_id": "total"}  # SW053',
        'returned={"status": "opne"}  # SW053',
        'at_most={"pin": "total"}  # SW053',
        'same={"counts": "skus"}  # SW053',
        'same={"order_id": "skus"}  # SW053',
        'same=["kind"]  # SW053',
        'same={"line": "payee"}  # SW053',
        'equal={"rush": "count"}  # SW053',
        'equal={"order_id": "prices.tea"}  # SW053',
        'at_most={"order_id": "total"}  # SW053',
        'at_most={"amount": "paid"}  # SW053',
        'returned={"paid": 1}  # SW053',
        'returned={"count": True}  # SW053',
        'returned={"count": 1.5}  # SW053',
        'returned={"total": "10"}  # SW053',
        'returned={"cards": "4111"}  # SW053',
        'returned={"cards": [1]}  # SW053',
        'returned={"lines.0": {"sku": 1, "price": 1}}  # SW053',
        "returned=True  # SW053",
        'returned={"hidden": "x"}  # SW052',
        'returned={"pair.2": "x"}  # SW052',
        'equal={"": "total"}  # SW051',
    )
    policy += 'a = Limit(1, of={"pay": "rush"})  # SW053\nb = Limit(1, of={"pay": "pin"})  # SW053\n'
    policy += 'c = After("verdict", tools=["pay"], returned="ok")  # SW053\n'
    assert refused(tmp_path, policy)[:3] == [
        "invariant 'i0' compares 'order_id' of 'pay', which is text, with 'total' in the result of 'order', "
        "which is a number; give both the same type",
        """invariant 'i1' wants "opne", but 'status' in the result of 'order' is "open" or "shut"; """
        "did you mean 'open'?",
        "invariant 'i2' needs a number, but 'pin' of 'pay' is `Detokenise`, and policy cannot read a token; "
        "name a number that is not `Detokenise`",
    ]


def test_keys_and_names(tmp_path):
    policy = f"""
        a = OncePer(["card"], tools=["pay"])  # SW054
        b = OncePer(["order_id", "payee"], tools=["pay"])  # SW054
        c = Limit(1, of=["pay"], per=["payee.iban"])  # SW054
        d = Limit(1, of=["pay"])
        e = Limit(2, of=["pay"], name="d")  # SW055
        {"x" * 100} = Limit(1, of=["pay"])
        {"x" * 101} = Limit(1, of=["pay"])  # SW056
        {"y" * 101} = Limit(1, of=["pay"], name="short")
    """
    assert "invariant 'd' has the name of the one at functions/policy.py:6; rename one" in refused(tmp_path, policy)


def test_an_invariant_that_is_not_in_force(tmp_path):
    policy = """
        from functions.shared.caps import imported
        listed = [Limit(1, of=["pay"])]  # SW057
        Limit(1, of=["pay"])  # SW057
        twice = Limit(1, of=["pay"])  # SW057
        twice = Limit(2, of=["pay"])
    """
    others = {
        "functions/shared/caps.py": f'{IMPORTS}imported = Limit(1, of=["pay"])\nleft = Limit(1, of=["pay"])  # SW057',
        "functions/invariants.py": 'import stepward\nlost = stepward.OncePer(["on"], tools=["pay"])  # SW057',
        "functions/script.py": "class Limit: ...\nLimit()\nraise SystemExit",
    }
    refused(tmp_path, policy, f'{EVERYTHING}\n{IMPORTS}here = After("check", tools=["pay"])  # SW057', **others)


def test_a_policy_that_does_not_import_is_one_problem(tmp_path):
    refused(tmp_path, 'a = Limit(1, of=["pay"])\nb = Limit(-1, of=["pay"])  # SW043')


def test_an_untyped_result_is_a_warning(tmp_path):
    policy = afters(
        'at_most={"amount": "prices.tea"}  # SW114',
        'equal={"card": "extra.deep.er"}  # SW114',
        'returned={"shown": "1"}  # SW114',
    )
    policy += 'a = After("loose", tools=["pay"], returned=True)  # SW114\n'
    policy += 'b = After("find", tools=["pay"], equal={"card": "card"})  # SW114\n'
    policy += 'c = After("loose", tools=["pay"], same=["order_id"])\n'
    policy += '# stepward: ignore[SW114] a legacy service\nd = After("loose", tools=["pay"], returned=True)\n'
    warnings = compile_project(write(tmp_path, EVERYTHING, files(policy))).warnings
    assert_marked(tmp_path, SimpleNamespace(problems=warnings))


CHECKED = 'a = After("check", tools=["send"])'
ASKS = 'otherwise=Decision.interrupt("look")'
UNLISTED, CIRCULAR = "no stage on the way lists it", "it needs evidence that it cannot have"


def flow(first, second, rest=""):
    return f"""
from pydantic import BaseModel
class Form(BaseModel):
    amount: int
class Flow(Workflow):
    @stage(initial=True, collect=Form, {first})
    async def first(self): return Transition.to("second")
    @stage(collect=Form, {second})
    async def second(self): return Transition.complete()
    {rest}"""


CHECKS, SENDS, ASIDE = 'tools=["check"]', 'tools=["send"]', 'digressions=["aside"]'
ENDING = '@stage(tools=["check"])\n    async def aside(self): return Transition.complete()'
PARALLEL = 'p = Parallel([Agent("A", tools=["check"]), Agent("B")])\ns = Agent("S", tools=["send"])\nboth = p >> s'
BOTH = 'a = Agent("A", tools=["check", "send", "find"])'
EVIDENCE = {
    "same stage": (BOTH, CHECKED, []),
    "earlier stage": (flow(CHECKS, SENDS), CHECKED, []),
    "later stage": (flow(SENDS, CHECKS), CHECKED, [UNLISTED]),
    "round a cycle": (flow(SENDS, f'{CHECKS}, on_error="first"'), CHECKED, []),
    "own digression": (flow("", f"{SENDS}, {ASIDE}", f'aside = Agent("A", {CHECKS})'), CHECKED, []),
    "earlier digression": (flow(ASIDE, SENDS, f'aside = Agent("A", {CHECKS})'), CHECKED, []),
    "later digression": (flow(SENDS, ASIDE, f'aside = Agent("A", {CHECKS})'), CHECKED, [UNLISTED]),
    "shared digression": (flow(f"{SENDS}, {ASIDE}", f"{CHECKS}, {ASIDE}", 'aside = Agent("A")'), CHECKED, [UNLISTED]),
    "digression that ends": (flow(ASIDE, SENDS, ENDING), CHECKED, [UNLISTED]),
    "branch": (PARALLEL, CHECKED, []),
    "another workflow": (f'{BOTH}\nb = Agent("B", {SENDS})', CHECKED, [UNLISTED]),
    "tool not listed": ('a = Agent("A", tools=["find"])', CHECKED, []),
    "itself": (BOTH, 'a = After("send", tools=["send"])', [CIRCULAR]),
    "itself, or a person": (BOTH, f'a = After("send", tools=["send"], {ASKS})', []),
    "circle": (BOTH, f'{CHECKED}\nb = After("send", tools=["check"])', [CIRCULAR, CIRCULAR]),
    "chain": (BOTH, f'{CHECKED}\nb = After("find", tools=["check"])', []),
    "broken chain": (flow(CHECKS, SENDS), f'{CHECKED}\nb = After("find", tools=["check"])', [CIRCULAR, UNLISTED]),
}


@pytest.mark.parametrize(("source", "policy", "reasons"), EVIDENCE.values(), ids=EVIDENCE)
def test_evidence_must_be_possible_in_time(tmp_path, source, policy, reasons):
    problems = []
    try:
        compile_project(write(tmp_path, source, {"functions/policy.py": IMPORTS + policy}))
    except CompileError as error:
        problems = error.problems
    found = [(each.code, each.line, each.message.partition(", but ")[2]) for each in problems]
    assert found == [("SW058", line, reason) for line, reason in enumerate(reasons, 2)], problems


def test_rules_that_confirm_and_read(tmp_path):
    policy = """
        @rule(tools=["pay"])
        def drops(call, run):
            Decision.confirm("Sure?")  # SW111

        @rule(reads=["find"])
        def sums(call, run):
            return sum(each.args["amount"] for each in call.batch) and None
    """
    warnings = find_warnings(read_project(write(tmp_path, EVERYTHING, files(policy))))
    assert_marked(tmp_path, SimpleNamespace(problems=warnings))


def test_two_paths_through_one_list_are_a_warning(tmp_path):
    tools = """
        from pydantic import BaseModel
        from stepward import tool

        class Payment(BaseModel):
            card: str
            amount: int

        class Order(BaseModel):
            payments: list[Payment]
            latest: Payment

        @tool(effect="read")
        def look() -> Order: ...

        @tool
        def repay(card: str, amount: int): ...
    """
    pairs = [
        ("payments", "payments", "  # SW116"),
        ("payments.0", "payments.0", ""),
        ("latest", "latest", ""),
        ("payments", "latest", ""),
    ]
    policy = IMPORTS + "".join(
        f'a{n} = After("look", tools=["repay"], equal={{"card": "{card}.card"}}, '
        f'at_most={{"amount": "{amount}.amount"}}){mark}\n'
        for n, (card, amount, mark) in enumerate(pairs)
    )
    sources = {"functions/tools/shop.py": tools, "functions/policy.py": policy}
    warnings = compile_project(write(tmp_path, 'a = Agent("A", tools=["look", "repay"])', sources)).warnings
    assert [(each.code, each.line) for each in warnings] == [("SW116", IMPORTS.count("\n") + 1)]
