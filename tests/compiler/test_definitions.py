"""Which workflows a project defines, what their graphs hold, and which definitions are refused."""

import re
from pathlib import Path

import pytest

from stepward.definition.graph import Graph, Proof, ToolInfo
from stepward_infra.compiler.problems import Code, CompileError
from stepward_infra.compiler.project import read_graphs
from support.sources import HEADER, assert_marked, edges, graphs, refusal, write

REFUND = '''
    from pydantic import BaseModel
    class Request(BaseModel):
        order_id: str

    class HTTPRefundV2(Workflow):
        proofs = ["verify:resolve -> [send]"]
        State = Request

        @stage(initial=True, collect=Request, digressions=["faq", "ask_us"], max_turns=6, on_max_turns="human")
        async def intake(self):
            """Not shown to any model."""
            return Transition.to("verify")

        @stage(tools=["check"])
        async def verify(self):
            return Transition.to("resolve" if await self.tools.check(code="1") else "human")

        resolve = Agent("Settle it.", tools=["find", "send"], requires=["verified"], handoffs=["human", "human"],
                        on_approval_denied="continue", budget=Budget(tokens=10_000))
        ask_us = Agent("Answer.")

        @stage()
        async def faq(self):
            """Questions about the handbook.

            More."""
            return Transition.pop("See the handbook.")

        @stage()
        async def human(self):
            return Transition.reject("passed to a person")
'''


def test_a_class_becomes_a_graph(tmp_path):
    graph = graphs(tmp_path, REFUND)["http_refund_v2"]
    assert {stage.name: (stage.kind, edges(stage), stage.endings) for stage in graph.stages} == {
        "intake": ("collect", ["digress:ask_us", "digress:faq", "on_max_turns:human", "to:verify"], ()),
        "verify": ("code", ["to:human", "to:resolve"], ()),
        "resolve": ("agent", ["handoff:human"], ("completed",)),
        "ask_us": ("agent", [], ("pop",)),
        "faq": ("code", [], ("pop",)),
        "human": ("code", [], ("rejected",)),
    }
    resolve = graph.stage("resolve")
    assert (resolve.continues, resolve.requires, resolve.budget_tokens) == (
        ("on_approval_denied",),
        ("verified",),
        10_000,
    )
    assert (graph.stage("faq").description, graph.stage("intake").description) == ("Questions about the handbook.", "")
    assert (graph.initial, graph.has_state, graph.proofs) == ("intake", True, (Proof("verify", ("send",), "resolve"),))
    assert graph.tools == (
        ToolInfo("check", "read"),
        ToolInfo("find", "read", 10),
        ToolInfo("send", "once", 30, "high", True),
    )
    assert graph.locations["verify"] == ("state_machines/flow.py", 16)
    assert Graph.from_json(graph.to_json()) == graph


def test_the_hash_follows_the_definition_and_not_its_layout(tmp_path):
    def definition(source):
        return graphs(tmp_path, source)["http_refund_v2"].definition

    assert definition(REFUND) == definition(REFUND.replace("\n\n", "\n\n\n").replace("Not shown", "Never shown"))
    assert definition(REFUND) != definition(REFUND.replace("max_turns=6", "max_turns=7"))


def test_agents_that_are_part_of_something_are_not_deployed_alone(tmp_path):
    found = graphs(
        tmp_path,
        """
        from state_machines.parts import billing as bills
        triage = Agent("T", handoffs=["human"])
        human = Agent("H", on_error="sorry")
        sorry = Agent("S")
        legal = Agent("L", tools=["find"])
        review = Parallel([legal, Agent("R")], reduce=len)
        front = triage >> review
        desk = front >> bills
        alone = Agent("A", handoffs=["alone"])
        member = Agent("M")
        class Flow(Workflow):
            only = member
        """,
        {"state_machines/parts.py": HEADER + 'billing = Agent("B")'},
    )
    assert list(found) == ["alone", "desk", "flow"]
    assert {stage.name: edges(stage) for stage in found["desk"].stages} == {
        "triage": ["handoff:human", "to:review"],
        "review": ["to:bills"],
        "bills": [],
        "human": ["on_error:sorry"],
        "sorry": [],
    }
    assert [branch.name for branch in found["desk"].stage("review").branches] == ["legal", "1"]
    assert (found["desk"].initial, found["flow"].initial) == ("triage", "only")


def test_agents_that_hand_off_to_each_other_start_where_marked(tmp_path):
    found = graphs(tmp_path, 'a = Agent("A", handoffs=["b"])\nb = Agent("B", handoffs=["a"], initial=True)')
    assert [(name, list(graph.by_name)) for name, graph in found.items()] == [("b", ["b", "a"])]


def test_stages_are_inherited_as_python_would(tmp_path):
    base = """
        from stepward import Agent, Transition, Workflow, stage
        class Gated(Workflow):
            proofs = ["verify -> [send]"]
            @stage(initial=True)
            async def verify(self):
                return self.onward()
            def onward(self):
                return Transition.to("pay")
        class Left(Gated):
            pass
        class Right(Gated):
            def onward(self):
                return super().onward() if self.state.ok else Transition.to("review")
    """
    flow = """
        from .base import Left, Right
        class Reviewed:
            review = Agent("Review.", then="pay")
        class Wire(Reviewed, Left, Right):
            pay = Agent("Pay.", tools=["send"])
    """
    found = graphs(tmp_path, flow, {"state_machines/base.py": base})
    assert list(found) == ["wire"]
    assert edges(found["wire"].stage("verify")) == ["to:pay", "to:review"]
    assert found["wire"].proofs == (Proof("verify", ("send",)),)
    assert found["wire"].locations["verify"] == ("state_machines/base.py", 5)


def test_options_may_be_constants(tmp_path):
    flow = """
        import datetime as dt, os, typing
        from functions.shared.settings import *
        from functions.shared import settings
        if typing.TYPE_CHECKING:
            TURNS = 1
        TOOLS = [*READS]
        TOOLS += ["send"]
        COMMON = dict(max_visits=2 * settings.TURNS, model="fast")
        def prompt(stage):
            return f"{stage} {os.getpid()}"
        PROMPT = prompt("x")
        a = Agent(prompt("é" ) + PROMPT, tools=TOOLS + ["check"], max_turns=TURNS + 1,
                  timeout=dt.timedelta(hours=2) / 2, **COMMON)
        if __name__ == "__main__":
            a = None
    """
    stage = graphs(tmp_path, flow, {"functions/shared/settings.py": 'TURNS = 3\nREADS = ("find",)'})["a"].stage("a")
    assert (stage.tools, stage.max_turns, stage.max_visits, stage.timeout) == (("find", "send", "check"), 4, 6, 3600)
    assert (stage.model, stage.instructions) == ("fast", 'prompt("é" ) + PROMPT')


def in_class(*lines, head="class Flow(Workflow):"):
    return "\n    ".join([head, *lines])


END = "async def s(self): return Transition.complete()"
COLLECT = ('@stage(initial=True, collect=object, digressions=["d"])', END)
REFUSED = {
    "unknown stage": 'a = Agent("A", then="zzz")  # SW012',
    "unknown tool": 'a = Agent("A",\n  tools=["fnd"])  # SW013',
    "unreachable": in_class('a = Agent("A", initial=True)', 'b = Agent("B")  # SW014'),
    "endless": in_class('a = Agent("A", initial=True, then="b")  # SW015', 'b = Agent("B", then="a")  # SW015'),
    "no exit": in_class("@stage()", "async def s(self): pass  # SW015"),
    "unknown option": 'a = Agent("A", on_eror="a")  # SW020',
    "unknown budget": 'a = Agent("A", budget=Budget(token=1))  # SW020',
    "misspelt proofs": in_class('proof = ["a -> [send]"]  # SW020', 'a = Agent("A")'),
    "proofs outside a class": 'proofs = ["a -> [send]"]  # SW022\na = Agent("A")',
    "computed option": 'import os\na = Agent("A", tools=os.environ["T"].split())  # SW021',
    "list changed later": 'T = ["find"]\nU = T\na = Agent("A", tools=T)  # SW021\nU.append("send")',
    "list changed in a loop": 'T = []\nfor t in "ab":\n    T += [t]\na = Agent("A", tools=T)  # SW021',
    "options changed": 'O = {}\nO["tools"] = ["send"]\na = Agent("A", **O)  # SW021',
    "huge arithmetic": 'a = Agent("A", max_turns=9**9**9**9)  # SW021',
    "no turns": 'a = Agent("A", max_turns=0)  # SW022',
    "flag for a number": 'a = Agent("A", max_visits=True)  # SW022',
    "long timeout": 'a = Agent("A", timeout=361 * 86400)  # SW022',
    "text for a list": 'a = Agent("A", tools="find")  # SW022',
    "object for a name": 'b = Agent("B")\na = Agent("A", then=b)  # SW022',
    "no instructions": "a = Agent()  # SW022",
    "half a character": 'a = Agent("\\ud800")  # SW022',
    "continue after an error": 'a = Agent("A", on_error="continue")  # SW022',
    "continue in code": in_class('@stage(on_violation="continue")  # SW022', END),
    "nothing collected": in_class('@stage(on_breach="s")  # SW022', END),
    "detectors on a stage": in_class('a = Agent("A", detectors=["card"])  # SW022'),
    "no initial": in_class('a = Agent("A", then="b")', 'b = Agent("B")', head="class Flow(Workflow):  # SW023"),
    "two initial": in_class('a = Agent("A", initial=True, then="b")', 'b = Agent("B", initial=True)  # SW023'),
    "no stages": "class Flow(Workflow): pass  # SW023",
    "handoff cycle": 'a = Agent("A", handoffs=["b"])  # SW023\nb = Agent("B", handoffs=["a"])  # SW023',
    "factory": 'def make(): return Agent("A")\ndef outer(): return make()\na = outer()  # SW024',
    "conditional agent": 'import os\nif os.name:\n    a = Agent("A")  # SW024',
    "conditional stage": "import os\n" + in_class('a = Agent("A")', "if os.name:", '    a = Agent("B")  # SW024 SW025'),
    "wrapped decorator": "def mine(f): return stage()(f)\n" + in_class('a = Agent("A")', "@mine", END + "  # SW024"),
    "class decorator": "import lib\n@lib.wrap  # SW024\n" + in_class('a = Agent("A")'),
    "metaclass": in_class('a = Agent("A")', head="class Flow(Workflow, metaclass=type):  # SW024"),
    "foreign mixin": "import lib\n" + in_class('a = Agent("A")', head="class Flow(lib.Mixin, Workflow):  # SW024"),
    "foreign base": "import lib\n" + in_class('a = Agent("A")', head="class Flow(lib.Base):  # SW024"),
    "proofs hidden by Workflow": "class M: proofs = []\n"
    + in_class('a = Agent("A")', head="class Flow(Workflow, M):  # SW024"),
    "stage added later": in_class('a = Agent("A")') + '\nFlow.b = Agent("B")  # SW024',
    "class replaced": 'class Flow(Workflow): a = Agent("A")  # SW024\nclass Flow(Workflow): a = Agent("B")',
    "setattr": in_class('a = Agent("A")') + '\nsetattr(Flow, "b", Agent("B"))  # SW011',
    "globals": 'a = Agent("A")\nglobals()["b"] = 1  # SW011',
    "patched Transition": 'a = Agent("A")\nTransition.to = print  # SW011',
    "__getattr__": in_class('a = Agent("A")', "def __getattr__(self, name): pass  # SW011"),
    "name twice": in_class('s = Agent("A")', "@stage()", END + "  # SW025"),
    "stage replaced by a method": in_class('a = Agent("A")', 's = Agent("A")', END + "  # SW025"),
    "proofs twice": in_class("proofs = []", 'a = Agent("A")', "proofs = []  # SW025"),
    "names that differ in case": 'desk = Agent("A")\nDesk = Agent("B")  # SW025',
    "stage hides a method": in_class('a = Agent("A")', 'ask = Agent("B")  # SW026'),
    "stage named like a state": in_class('Resume = Agent("A")  # SW026'),
    "name beyond ASCII": in_class('prüfen = Agent("A")  # SW026'),
    "bare decorator": in_class("@stage  # SW027", END),
    "not async": in_class("@stage()", END.removeprefix("async ") + "  # SW027"),
    "parameters": in_class("@stage()", END.replace("self", "self, x") + "  # SW027"),
    "second decorator": "import lib\n" + in_class("@stage()", "@lib.retry", END + "  # SW027"),
    "stage outside a class": f"@stage()\n{END}  # SW027",
    "branch with effects": 'p = Parallel([Agent("A", tools=["send"])])  # SW028',
    "branch with an edge": 'p = Parallel([Agent("A", on_error="p")])  # SW028',
    "branch that chats": 'p = Parallel([Agent("A", chat=True)])  # SW028',
    "no branches": "p = Parallel([])  # SW022",
    "nested Parallel": 'p = Parallel([Parallel([Agent("A")])])  # SW022',
    "computed branches": 'p = Parallel([Agent(x) for x in "ab"])  # SW021',
    "branch twice": 'a = Agent("A")\np = Parallel([a, a])  # SW025',
    "digression leads on": in_class(*COLLECT, 'd = Agent("D", then="s")  # SW029'),
    "digression hands off": in_class(*COLLECT, 'd = Agent("D", handoffs=["s"])  # SW029'),
    "digression chats": in_class(*COLLECT, 'd = Agent("D", chat=True)  # SW029'),
    "pop with no caller": in_class("@stage()", "async def s(self): return Transition.pop()  # SW029"),
    "digression entered directly": in_class(COLLECT[0].replace(")", ', on_error="d")  # SW029'), END, 'd = Agent("D")'),
    "inline link": 'a = Agent("A")\nc = a >> Agent("B")  # SW030',
    "link twice": 'a = Agent("A")\nb = Agent("B")\nc = a >> b >> a  # SW030',
    "link with then": 'a = Agent("A", then="a")  # SW030\nb = Agent("B")\nc = a >> b',
    "chain with no name": 'a = Agent("A")\nb = Agent("B")\na >> b  # SW030',
    "chain in a class": in_class('a = Agent("A")', "c = a >> a  # SW030"),
}


@pytest.mark.parametrize("source", REFUSED.values(), ids=REFUSED)
def test_a_wrong_definition_is_refused(tmp_path, source):
    error = refusal(tmp_path, source)
    assert_marked(tmp_path, error)
    assert not error.unreadable
    assert all(problem.fix for problem in error.problems)


def claiming(claim):
    return in_class(
        f"proofs = {claim}",
        'a = Agent("A", initial=True, then="b", on_error="c")',
        'b = Agent("B", tools=["send"])',
        'c = Agent("C")',
    )


UNREADABLE = {
    "syntax": "a = Agent(  # SW001",
    "missing module": 'from functions.shared.nope import X  # SW001\na = Agent("A")',
    "no brackets": claiming('["a -> b"]  # SW003'),
    "no targets": claiming('["a -> []"]  # SW003'),
    "text for a list": claiming('"a -> [b]"  # SW003'),
    "computed": claiming("load()  # SW003"),
    "unknown gate": claiming('["aa -> [b]"]  # SW004'),
    "unknown target": claiming('["a -> [b, sned]"]  # SW004'),
    "tool that no stage lists": claiming('["a -> [find]"]  # SW004'),
    "tool as the gate": claiming('["send -> [b]"]  # SW004'),
    "fallback as next": claiming('["a:c -> [b]"]  # SW004'),
    "gate as target": claiming('["a -> [a]"]  # SW004'),
}


@pytest.mark.parametrize("source", UNREADABLE.values(), ids=UNREADABLE)
def test_unreadable_input_is_told_apart(tmp_path, source):
    error = refusal(tmp_path, source)
    assert_marked(tmp_path, error)
    assert error.unreadable


def test_all_problems_come_together_and_one_slip_is_one_problem(tmp_path):
    source = in_class(
        'review = Agent("R", initial=True, then="pubish")', 'publish = Agent("P", tools=["snd"], max_turn=2)'
    )
    assert str(refusal(tmp_path, source)).splitlines() == [
        "state_machines/flow.py:3: SW012 stage 'review' leads to unknown stage 'pubish'; did you mean 'publish'?",
        "state_machines/flow.py:4: SW020 stage 'publish' has no option 'max_turn'; did you mean 'max_turns'?",
        "state_machines/flow.py:4: SW013 stage 'publish' lists unknown tool 'snd'; did you mean 'send'?",
    ]


def test_a_digression_past_the_depth_limit_is_unreachable(tmp_path):
    lines = ['@stage(initial=True, collect=object, digressions=["d1"])', END]
    for depth in (1, 2, 3):
        lines += [
            f'@stage(collect=object, digressions=["d{depth + 1}"])',
            f"async def d{depth}(self): return Transition.pop()",
        ]
    assert_marked(tmp_path, refusal(tmp_path, in_class(*lines, 'd4 = Agent("D")  # SW014')))


def test_tool_files_are_checked(tmp_path):
    tools = """
        import os, stepward as sw
        @sw.tool(timeout=891)  # SW022
        def slow(): pass
        @sw.tool(efect="read")  # SW020
        def typo(): pass
        @sw.tool(effect=os.environ["E"])  # SW021
        def computed(): pass
        @sw.tool
        def send(): pass  # SW025
        @sw.tool
        def transfer_to_savings(): pass  # SW026
        if os.name:
            @sw.tool
            def maybe(): pass  # SW024
    """
    assert_marked(tmp_path, refusal(tmp_path, 'a = Agent("A", tools=["slow"])', {"functions/tools/more/x.py": tools}))


def test_one_file_is_read_with_its_project_or_alone(tmp_path):
    project = write(tmp_path / "p", 'a = Agent("A", tools=["send"])', {"state_machines/other.py": "def ("})
    assert read_graphs(tmp_path, Path("p/state_machines/flow.py"))[0].tool("send").requires_approval
    (tmp_path / "base.py").write_text(HEADER + 'class Base(Workflow): a = Agent("A", tools=["any"])')
    (tmp_path / "lone.py").write_bytes("\ufefffrom base import Base\r\nclass Lone(Base): pass\r\n".encode())
    assert read_graphs(project, tmp_path / "lone.py")[0].tools == (ToolInfo("any"),)


@pytest.mark.parametrize(
    "content", [None, b"", b"x = 1", b"\xff\xfe\x00", b"\x00", b"x = " + b"-" * 20_000 + b"1"], ids=range(6)
)
def test_a_file_with_no_workflow_is_unreadable(tmp_path, content):
    if content is not None:
        (tmp_path / "f.py").write_bytes(content)
    with pytest.raises(CompileError, match=r"^f\.py(:1)?: SW00[12]") as caught:
        read_graphs(tmp_path, Path("f.py"))
    assert caught.value.unreadable


def test_every_code_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "errors.md").read_text()
    assert re.findall(r"^\| (SW\d+) ", page, re.MULTILINE) == list(Code)
