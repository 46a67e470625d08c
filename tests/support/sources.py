"""Small projects, written from text, for the compiler's tests."""

import textwrap

import pytest

from stepward_infra.compiler.problems import CompileError
from stepward_infra.compiler.project import read_graphs

HEADER = "from stepward import Agent, Budget, ForEach, Parallel, Transition, Workflow, stage\n"
TOOLS = '''
from stepward import tool

@tool(effect="read", timeout=10)
def find(order_id: str) -> dict:
    """Look up an order."""

@tool(effect="read")
def check(code: str) -> bool:
    """Check a code."""

@tool(risk="high", requires_approval=True)
def send(amount: int) -> dict:
    """Send money."""
'''


def write(root, flow, files=None):
    """A project with three tools, whose state_machines/flow.py is `flow` under one line of imports."""
    flow = HEADER + textwrap.dedent(flow).lstrip("\n")
    for name, text in {"functions/tools/bank.py": TOOLS, "state_machines/flow.py": flow, **(files or {})}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return root


def graphs(root, flow, files=None):
    return {graph.name: graph for graph in read_graphs(write(root, flow, files))}


def edges(stage):
    return [edge.route for edge in stage.edges]


def refusal(root, flow, files=None, read=read_graphs):
    with pytest.raises(CompileError) as caught:
        read(write(root, flow, files))
    return caught.value


def assert_marked(root, error):
    """Each line of the project that ends in `# SWnnn` has that problem, and no other line has any."""
    marked = {
        (path.relative_to(root).as_posix(), number, code)
        for path in root.rglob("*.py")
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        for code in line.partition("  # ")[2].split()
    }
    assert marked
    assert {(problem.file, problem.line, problem.code) for problem in error.problems} == marked, str(error)
