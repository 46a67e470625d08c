"""What the checker reads from a stage's body, and what it refuses to."""

import textwrap

import pytest

from support.sources import assert_marked, edges, graphs, refusal


def flow(body, members="", top=""):
    """Stages `a` and `b` are reachable by fallback edges, whatever the body does."""
    return "\n".join(
        [
            textwrap.dedent(top),
            "class Flow(Workflow):",
            '    @stage(initial=True, tools=["find", "check"], on_error="a", on_timeout="b")',
            "    async def first(self):",
            textwrap.indent(textwrap.dedent(body), " " * 8),
            '    a = Agent("A")',
            '    b = Agent("B")',
            textwrap.indent(textwrap.dedent(members), " " * 4),
        ]
    )


BOTH = 'return Transition.to("a" if self.state.x else "b")'
ORDINARY = {
    "conditional target": flow(BOTH),
    "conditional expression": flow('return Transition.to("a") if self.state.x else Transition.to(stage="b")'),
    "match": flow("""
        match self.state.x:
            case {"k": first, **rest}: return Transition.to("a", update={"k": first})
            case _: return Transition.to("b", clear=["k"])"""),
    "try and loops": flow("""
        for _ in range(3):
            try:
                if await self.tools.check(code=await self.ask("Code?")):
                    return Transition.to("a")
            except Exception as error:
                self.say(f"{error}")
        while True:
            return Transition.to("b")"""),
    "aliased class": flow(BOTH.replace("Transition", "T"), top="from stepward.workflow import Transition as T"),
    "aliased module": flow(BOTH.replace("Transition", "sw.Transition"), top="import stepward as sw"),
    "aliased method": flow(BOTH.replace("Transition.to", "go"), top="go = Transition.to"),
    "local import": flow("from stepward import Transition as T\n" + BOTH.replace("Transition", "T")),
    "constants": flow("return Transition.to(A if self.state.x else self.B)", 'B: str = "b"', 'A, _ = "a", 1'),
    "enums": flow(
        "return Transition.to(S.A if self.state.x else P.B.value)",
        top='from enum import Enum, StrEnum\nclass S(StrEnum):\n    A = "a"\nclass P(Enum):\n    B = "b"',
    ),
    "local targets": flow('to = "a"\nif self.state.x:\n    to = "b"\nreturn Transition.to(to)'),
    "local transitions": flow(
        't = Transition.to("a")\nif self.state.x:\n    t = B\nreturn t', top='B = Transition.to("b")'
    ),
    "method": flow("return await self.pick()", f"async def pick(self):\n    {BOTH}"),
    "property": flow("return self.pick", f"@property\ndef pick(self):\n    {BOTH}"),
    "static method": flow("return Flow.pick(self)", f"@staticmethod\ndef pick(self):\n    {BOTH}"),
    "function": flow("return pick(self=self)", top=f"def pick(self):\n    {BOTH}"),
    "nested function": flow(f"def pick():\n    {BOTH}\nreturn pick()"),
    "recursion": flow("return self.pick(3)", f"def pick(self, n):\n    if n: return self.pick(n - 1)\n    {BOTH}"),
    "helper that may give None": flow(
        'if early := self.early():\n    return early\nreturn self.early() or Transition.to("b")',
        'def early(self):\n    if self.state.x:\n        return Transition.to("a")\n    return None',
    ),
    "passed through": flow(
        'return noted(Transition.to("a")) if self.state.x else noted(Transition.to("b"))',
        top="def noted(t):\n    print(t)\n    return t",
    ),
    "shadowed only in a nested function": flow(
        'def other():\n    A = "zzz"\n    return A\nother()\nreturn Transition.to(A if self.state.x else "b")',
        top='A = "a"',
    ),
    "walking up a tree": flow(
        f"node = lib.root\nwhile node:\n    node = node.left or node.right\n{BOTH}", top="import lib"
    ),
    "getattr on data": flow(f'note = getattr(self.slots, "note", None)\n{BOTH}'),
    "gather": flow(
        f"tools = self.tools\nawait asyncio.gather(*(tools.find(order_id=o) for o in self.state.ids))\n{BOTH}",
        top="import asyncio",
    ),
    "awaited later": flow(f'ok = self.tools.check(code="1")\nok = await ok\nif ok: pass\n{BOTH}'),
}


@pytest.mark.parametrize("source", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_python_passes(tmp_path, source):
    assert edges(graphs(tmp_path, source)["flow"].stage("first")) == ["on_error:a", "on_timeout:b", "to:a", "to:b"]


DONE = "return Transition.complete()"
REFUSED = {
    "target from state": flow("return Transition.to(self.state.next)  # SW010"),
    "f-string target": flow('return Transition.to(f"pay_{self.state.rail}")  # SW010'),
    "target from a table": flow("return Transition.to(NEXT[self.state.x])  # SW010", top='NEXT = {"x": "a"}'),
    "target from a reply": flow('to = "a"\nto = await self.ask("Where?")\nreturn Transition.to(to)  # SW010'),
    "target added to": flow('to = "a"\nto += self.message\nreturn Transition.to(to)  # SW010'),
    "target from a loop": flow("for A in self.state.x:\n    return Transition.to(A)  # SW010", top='A = "a"'),
    "target from a pattern": flow(
        "match self.state:\n    case [A]: pass\nreturn Transition.to(A)  # SW010", top='A = "a"'
    ),
    "starred target": flow("return Transition.to(*self.state.x)  # SW010"),
    "target as a parameter": flow('return self.go("a")', "def go(self, to):\n    return Transition.to(to)  # SW010"),
    "constant that a function changes": flow(
        "return Transition.to(A)  # SW010", top='A = "a"\ndef swap():\n    global A\n    A = "b"'
    ),
    "constant that depends on the environment": flow(
        "return Transition.to(A)  # SW010", top='import os\nA = "a"\nif os.environ.get("X"):\n    A = "b"'
    ),
    "variable that a closure changes": flow(
        'to = "a"\ndef swap():\n    nonlocal to\n    to = "b"\nswap()\nreturn Transition.to(to)  # SW010'
    ),
    "attribute that the body changes": flow("self.A = self.message\nreturn Transition.to(self.A)  # SW010", 'A = "a"'),
    "class constant assigned": flow("Flow.A = self.message  # SW011\nreturn Transition.to(self.A)", 'A = "a"'),
    "getattr on self": flow("return await getattr(self, self.message)()  # SW011 SW017"),
    "getattr on tools": flow(f"await getattr(self.tools, self.message)()  # SW011\n{DONE}"),
    "getattr on Transition": flow('return getattr(Transition, "to")("a")  # SW011 SW017'),
    "tools by key": flow(f"await self.tools[self.message]()  # SW011\n{DONE}"),
    "eval": flow("return eval(self.message)  # SW011 SW017"),
    "aliased exec": flow(f"run(self.message)  # SW011\n{DONE}", top="from builtins import exec as run"),
    "internals": flow(f"await self._visit.tools.send()  # SW011\n{DONE}"),
    "self given to a library": flow(f"await lib.run(self)  # SW011\n{DONE}", top="import lib"),
    "self lost in *args": flow(f"helper(self)  # SW011\n{DONE}", top="def helper(*args): pass"),
    "constructor": flow('return Transition("to", "a")  # SW011 SW017'),
    "calling a stage": flow("return await self.a()  # SW011 SW017"),
    "library helper": flow("return lib.pick()  # SW017", top="import lib"),
    "decorated helper": flow(
        "return pick()  # SW017", top='import lib\n@lib.wrap\ndef pick(): return Transition.to("a")'
    ),
    "table of transitions": flow('return {"x": Transition.to("a")}[self.message]  # SW017'),
    "replaced": flow('return replace(Transition.to("a"), value="b")  # SW017', top="from dataclasses import replace"),
    "a stage's name": flow('return "a"  # SW017'),
    "nothing": flow("return  # SW017"),
    "coroutine": flow("return self.pick()  # SW017", f"async def pick(self):\n    {DONE}"),
    "update by position": flow('return Transition.to("a", {"x": 1})  # SW017'),
    "unknown stage": flow('return Transition.to("zzz")  # SW012'),
    "unlisted tool": flow(f"await self.tools.send(amount=1)  # SW016\n{DONE}"),
    "unlisted tool by alias": flow(f"t = self.tools\nawait t.send(amount=1)  # SW016\n{DONE}"),
    "unlisted tool in a method": flow(
        f"await self.pay()\n{DONE}", "async def pay(me):\n    await me.tools.send()  # SW016"
    ),
    "unlisted tool in a function": flow(
        f"await pay(self.tools)\n{DONE}", top="async def pay(t):\n    await t.send()  # SW016"
    ),
    "unlisted tool in a callback": flow(
        f"list(map(self.pay, [1]))\n{DONE}", "def pay(self, n):\n    return self.tools.send()  # SW016"
    ),
    "validator": flow(
        DONE,
        top="""
        from pydantic import BaseModel, field_validator
        class Slots(BaseModel):
            @field_validator("x")
            def big(cls, x):
                return Transition.to("a")  # SW018""",
    ),
    "annotated validator": flow(
        DONE,
        top="""
        from pydantic import AfterValidator, BaseModel
        def big(x):
            return Transition.to("a")  # SW018
        class Slots(BaseModel):
            x: Annotated[int, AfterValidator(big)]
            y: Annotated[int, AfterValidator(lambda y: Transition.to("a"))]  # SW018""",
    ),
    "no return": flow(f'if not self.state.ok:\n    Transition.reject("no")  # SW019\n{DONE}'),
    "helper's answer ignored": flow(
        f"self.gate()\n{DONE}", 'def gate(self):\n    return Transition.reject("no")  # SW019'
    ),
    "check not awaited": flow(f'if self.tools.check(code="1"):  # SW031\n    {DONE}'),
    "check not awaited, by variable": flow(f'ok = self.tools.check(code="1")\nif not ok:  # SW031\n    pass\n{DONE}'),
    "helper not awaited": flow(
        f"if self.state.x and self.ok():  # SW031\n    {DONE}", "async def ok(self): return False"
    ),
    "sleep not awaited": flow(f"self.sleep(60)  # SW031\n{DONE}"),
}


@pytest.mark.parametrize("source", REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_followed_is_refused(tmp_path, source):
    error = refusal(tmp_path, source)
    assert_marked(tmp_path, error)
    assert not error.unreadable
    assert all(problem.fix for problem in error.problems)


def test_a_helper_in_another_file_is_followed(tmp_path):
    shared = """
        from stepward import Transition
        from .names import PAY
        async def decide(flow):
            return Transition.to(PAY) if await flow.tools.check(code="1") else Transition.fail("no")
    """
    files = {"functions/shared/steps.py": shared, "functions/shared/names.py": 'PAY = "a"'}
    source = flow("return await steps.decide(self)", top="from functions.shared import steps")
    first = graphs(tmp_path, source, files)["flow"].stage("first")
    assert (first.targets("to"), first.endings) == (["a"], ("failed",))
