"""What the compiler makes of signals, lists, undo and a workflow's own edges."""

import pytest

from stepward_infra.compiler.build import compile_project
from support.sources import assert_marked, edges, graphs, refusal

BOOKS = '''
    from pydantic import BaseModel
    from stepward import tool

    class Held(BaseModel):
        reference: str

    @tool(undo="release")
    def hold(amount: int) -> Held:
        """Hold."""

    @tool
    def release(amount: int, reference: str, result: dict):
        """Release."""
'''
FILES = {"functions/tools/books.py": BOOKS}
MODEL = {"functions/model.py": "class Echo:\n    def complete(self, request): ...\nmodel = Echo()"}


def test_defaults_go_to_the_work_and_not_to_the_clean_up(tmp_path):
    flow = """
        class Job(Workflow):
            on_cancel = "tidy"
            on_error = "tidy"
            on_refusal = "tidy"
            first = Agent("A", initial=True, then="second")
            second = Agent("B", on_error="first", then="third")
            third = Agent("C", on_error=None)
            tidy = Agent("D", then="report")
            report = Agent("E")
    """
    assert {stage.name: edges(stage) for stage in graphs(tmp_path, flow)["job"].stages} == {
        "first": ["on_cancel:tidy", "on_error:tidy", "to:second"],
        "second": ["on_cancel:tidy", "on_error:first", "to:third"],
        "third": ["on_cancel:tidy"],
        "tidy": ["to:report"],
        "report": [],
    }


@pytest.mark.parametrize("edge", ["on_cancel", "on_timeout"])
def test_a_workflows_own_edge_is_a_path_round_a_gate(tmp_path, edge):
    flow = f"""
        class Job(Workflow):
            proofs = ["gate:pay -> [send]"]
            {edge} = "tidy"
            @stage(initial=True)
            async def gate(self): return Transition.to("pay")
            pay = Agent("Pay.", tools=["send"])
            tidy = Agent("Tidy.", tools=["send"])
    """
    error = refusal(tmp_path, flow, MODEL, read=compile_project)
    assert [problem.code for problem in error.problems] == ["SW040"]
    assert f"gate -[{edge}]-> tidy" in str(error)


def test_members_that_workflows_were_free_to_have_are_still_theirs(tmp_path):
    flow = """
        class Old(Workflow):
            files = ["a"]
            on_error = "Sorry, that went wrong."
            def on_cancel(self): ...
            async def wait_for(self, seconds): await self.sleep(seconds)
            @stage(initial=True)
            async def undo(self):
                await self.wait_for(3)
                return Transition.complete(self.on_error)
    """
    (stage,) = graphs(tmp_path, flow)["old"].stages
    assert (stage.edges, stage.signals, stage.undoes) == ((), (), False)


READ = {
    "defaults": """
        class A(Workflow):
            on_error = "tidyy"  # SW012
            work = Agent("A", initial=True)
        class B(Workflow):
            on_cancel = "work"  # SW022
            work = Agent("A", initial=True)
        class C(Workflow):
            on_cancell = "tidy"  # SW020
            work = Agent("A", initial=True, then="tidy")
            tidy = Agent("B")
    """,
    "signals": """
        class A(Workflow):
            @stage(initial=True)
            async def work(self):
                shape = dict
                await self.wait_for(self.state.name)  # SW034
                await self.wait_for("a/b")  # SW034
                await self.wait_for("goods", shape)  # SW034
                if self.wait_for("goods"):  # SW031
                    return Transition.complete()
                return Transition.reject("no")
    """,
    "an undo that is not listed": """
        class A(Workflow):
            on_error = "tidy"
            work = Agent("A", initial=True, tools=["hold"])
            @stage()
            async def tidy(self):
                await self.undo()  # SW016
                return Transition.reject("no")
    """,
    "lists": """
        class A(Workflow):
            each = ForEach(items="lines", agent=Agent("A", tools=["send"]), initial=True)  # SW028
        class B(Workflow):
            each = ForEach(items="lines", agent=Agent("A"), concurrency=17, initial=True)  # SW022
    """,
}


@pytest.mark.parametrize("flow", READ.values(), ids=READ)
def test_what_reading_refuses(tmp_path, flow):
    assert_marked(tmp_path, refusal(tmp_path, flow, FILES))


def test_an_undo_that_could_reverse_nothing(tmp_path):
    tools = '''
        from stepward import tool
        @tool(undo="relese")
        def a(): """A."""  # SW035
        @tool(undo="b")
        def b(): """B."""  # SW035
        @tool(undo="find")
        def c(): """C."""  # SW035
    '''
    assert_marked(tmp_path, refusal(tmp_path, 'x = Agent("A")', {**FILES, "functions/tools/more.py": tools}))


def test_what_importing_refuses(tmp_path):
    flow = """
        from pydantic import BaseModel
        class One(BaseModel): ...
        class Two(BaseModel): ...
        class A(Workflow):
            @stage(initial=True)
            async def work(self):
                await self.wait_for("count", int)  # SW034
                await self.wait_for("goods", One)
                await self.wait_for("goods", Two)  # SW034
                return Transition.complete()
    """
    books = BOOKS.replace("reference: str, result", "ref: str, result").replace("-> Held:", "-> Held:  # SW035")
    assert_marked(tmp_path, refusal(tmp_path, flow, {"functions/tools/books.py": books}, read=compile_project))
