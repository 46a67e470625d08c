"""What a manifest holds for people."""

from stepward.definition.manifest import Manifest
from stepward_infra.compiler.build import compile_project
from support.projects import write_project

_LEVELS = "".join(f"class N{n + 1}(BaseModel):\n    a: N{n}\n    b: N{n}\n" for n in range(7))
TOOLS = f"""
class N0(BaseModel):
    n: int
{_LEVELS}
@tool
def wide(tree: N7) -> None: ...

@tool
def pay(amount: int) -> None: ...
"""
FLOW = """
class Flow(Workflow):
    class State(BaseModel):
        payee: str
        since: int = time.time_ns()

    work = Agent(initial=True, instructions="Pay.", tools=["pay", "wide"])
"""


def test_it_is_stored_bounded_and_the_same_at_each_compilation(tmp_path):
    root = write_project(tmp_path, TOOLS, flow=FLOW, policy='most = Limit(9, of={"pay": "amount"}, per="run")')
    first, second = (compile_project(root).manifests["flow"] for _ in range(2))
    about = Manifest.parse(first.text).about
    assert (first.digest, about["context"]["required"]) == (second.digest, ["payee"])
    assert about["exposure"]["pay"]["sum of amount"] == ["in a run: 9 (most)", "in a window: unbounded"]
    assert "over 100 fields" in about["exposure"]["wide"]["calls"][0]
