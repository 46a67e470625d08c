"""Compiling a whole project: the manifest, the ASL files, and all that only importing can reveal."""

import importlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stepward.definition.manifest import Manifest
from stepward.vault.detectors import to_specs
from stepward_infra.compiler import emit
from stepward_infra.compiler.build import GROUP_BYTES, compile_project
from stepward_infra.compiler.imports import project_modules
from support.sources import assert_marked, refusal, write

VALIDATOR = Path(__file__).parents[2] / "node_modules" / ".bin" / "asl-validator"
AGENT = 'a = Agent("A", tools=["send"])'
MODELS = """
    class Echo:
        def complete(self, request): ...
    model, fast, name = Echo(), Echo(), "not a model"
"""
WIRE = """
    from pydantic import BaseModel
    class Request(BaseModel):
        amount: int

    class Wire(Workflow):
        proofs = ["gate:pay -> [send, pay]"]
        detectors = ["email"]
        State = Request
        @stage(initial=True, collect=Request, digressions=["faq", "more"])
        async def intake(self): return Transition.to("review")
        @stage(collect=Request, digressions=["faq"])
        async def more(self): return Transition.pop()
        faq = Agent("Answer.", tools=["find"])
        legal = Agent("-".join("ab"), tools=["find", "check"], output=Request, model="fast")
        review = Parallel([legal, Agent("Risk.")], reduce=lambda answers: answers[0], save_as="amount", then="gate")
        @stage(tools=["check"])
        async def gate(self): return Transition.to("pay")
        pay = Agent("Pay.", tools=["send"])
"""


def validate(compiled):
    """With each placeholder filled in, as CloudFormation would."""
    if not VALIDATOR.exists():
        pytest.skip("asl-validator is not installed: run `npm ci`")
    for name, text in compiled.machines.items():
        path = compiled.root / f"{name}.json"
        path.write_text(re.sub(r"\$\{(\w+)\}", r"arn:aws:lambda:us-east-1:123456789012:function:\1:1", text))
        done = subprocess.run([VALIDATOR, "--json-path", path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_manifest_holds_what_importing_reveals(tmp_path):
    compiled = compile_project(write(tmp_path, WIRE, {"functions/model.py": MODELS}))
    manifest = compiled.manifests["wire"]
    assert (manifest.source, manifest.detectors) == ("state_machines.flow:Wire", ["email"])
    assert manifest.instructions == {"faq": "Answer.", "review.legal": "a-b", "review.1": "Risk.", "pay": "Pay."}
    assert manifest.outputs["review.legal"]["schema"]["required"] == ["amount"]
    assert manifest.tools["send"]["description"] == "Send money."
    assert Manifest.parse(manifest.text).graph == manifest.graph
    assert (list(compiled.models), compiled.tools["send"].module) == (["model", "fast"], "functions.tools.bank")
    validate(compiled)


def test_a_chain_detects_what_any_of_its_agents_would(tmp_path):
    flow = 'a = Agent("A", detectors=["email", "card"])\nb = Agent("B")\nc = a >> b'
    manifest = compile_project(write(tmp_path, flow)).manifests["c"]
    assert sorted(manifest.detectors) == sorted({"email", *to_specs(None)})
    assert (manifest.tools, manifest.project_tools) == ({}, ["check", "find", "send"])


def test_30_stages_and_40_tools_make_valid_asl(tmp_path):
    tools = "from stepward import tool\n" + "".join(f"@tool\ndef tool_{n}(x: int): ...\n" for n in range(40))
    flow = 'class Big(Workflow):\n    proofs = ["s0:s1 -> [s29, tool_39]"]\n'
    for n in range(30):
        listed, then = [f"tool_{(n + k * 5) % 40}" for k in range(4)], f"s{n + 1}" if n < 29 else None
        flow += f'    s{n} = Agent("Work.", initial={n == 0}, tools={listed}, then={then!r}, on_error="s0")\n'
    compiled = compile_project(write(tmp_path, flow, {"functions/tools/many.py": tools}))
    graph = compiled.manifests["big"].graph
    assert (len(graph.stages), len(graph.tools)) == (30, 40)
    validate(compiled)


def test_stale_files_are_found_and_written(tmp_path):
    folder = write(tmp_path, AGENT + '\nb = Agent("B")') / "state_machines"
    (folder / "by_hand.asl.json").write_text("{}")
    files = [folder / f"{name}.asl.json" for name in ("a", "a.express", "b", "b.express")]
    assert compile_project(tmp_path).write() == files
    assert compile_project(tmp_path).stale() == []
    compiled = compile_project(write(tmp_path, AGENT.replace('"A"', '"Z"')))
    assert compiled.stale() == files
    compiled.write()
    assert sorted(path.name for path in folder.glob("*.json")) == [
        "a.asl.json",
        "a.express.asl.json",
        "by_hand.asl.json",
    ]
    assert (folder / "a.asl.json").read_text() == compiled.machines["a"]
    files[1].write_text(compiled.express["a"].replace("a.Policy", "a.Return"))
    assert compiled.stale() == files[1:2]


def test_a_broken_proof_shows_its_edge(tmp_path):
    error = refusal(
        tmp_path, WIRE.replace('tools=["check"])', 'tools=["check"], on_error="pay")'), read=compile_project
    )
    assert error.only_proofs
    assert "flow.py:7: SW040" in str(error) and "intake -> review -> gate -[on_error]-> pay" in str(error)


def test_a_bypass_from_the_emitter_stops_the_build(tmp_path, monkeypatch):
    def faulty(graph, genuine=emit.emit):
        machine = genuine(graph)
        machine["States"]["intake.Route"]["Default"] = "pay.Policy"
        return machine

    monkeypatch.setattr(emit, "emit", faulty)
    assert {problem.code for problem in refusal(tmp_path, WIRE, read=compile_project).problems} == {"SW041"}


def digressing(count):
    """Stages that all digress to one another."""
    text = "from pydantic import BaseModel\nclass Form(BaseModel):\n    a: int\n"
    text += "class Flow(Workflow):  # SW042\n    proofs = []\n"
    names = "abcdefghijklmnopqrst"[:count]
    for name in names:
        text += f"    @stage(initial={name == 'a'}, collect=Form, digressions={sorted(set(names) - {name})})\n"
        text += f"    async def {name}(self): return Transition.{'complete' if name == 'a' else 'pop'}()\n"
    return text.replace("'a', ", "")


def test_digressions_that_would_multiply_are_refused_before_they_are_built(tmp_path, monkeypatch):
    monkeypatch.setattr(emit, "emit", lambda graph: pytest.fail("it was built"))
    assert_marked(tmp_path, refusal(tmp_path, digressing(20), read=compile_project))


@pytest.mark.parametrize("flow", [digressing(4), 'a = Agent("A")', WIRE], ids=["digressing", "least", "wire"])
def test_the_estimate_that_refuses_them_is_never_too_high(tmp_path, flow):
    compiled = compile_project(write(tmp_path, flow, {"functions/model.py": MODELS}))
    for manifest in compiled.manifests.values():
        states = emit.emit(manifest.graph)["States"].items()
        grouped = {name: state for name, state in states if "." in name and not name.startswith("Resume.")}
        groups = {name.partition(".")[0] for name in grouped if name.endswith(".Route")}
        assert len(groups) == emit.count_groups(manifest.graph)
        assert len(emit.render({"States": grouped})) > len(groups) * GROUP_BYTES


RULE = 'from stepward import rule\n@rule(tools=["send"])\ndef limit(call, run): ...'
CLASS = (
    "class Flow(Workflow):{}\n    proofs = []\n    @stage()\n    async def s(self): return Transition.complete(){}\n"
)
REFUSED = {
    "long state name": (
        f'{"a" * 64} = Agent("A", tools=["{"t" * 20}"])  # SW042',
        {"functions/tools/t.py": f"from stepward import tool\n@tool\ndef {'t' * 20}(): ..."},
    ),
    "large machine": (
        "".join(f'a{n} = Agent("A", tools=["find", "check", "send"])\n' for n in range(150))
        + "c = "
        + " >> ".join(f"a{n}" for n in range(150))
        + "  # SW042",
        {},
    ),
    "missing package": (AGENT + "\nimport no_such_package  # SW043", {}),
    "exit at import": (AGENT, {"functions/model.py": "import sys\nsys.exit(0)  # SW043"}),
    "error in a shared file": (
        AGENT,
        {"functions/policy.py": "import functions.shared.x", "functions/shared/x.py": "\n1 / 0  # SW043"},
    ),
    "syntax error in the hooks": (AGENT, {"functions/hooks.py": "def (  # SW001"}),
    "unknown event": (AGENT, {"functions/hooks.py": 'from stepward import on\n@on("end")  # SW043\ndef f(event): ...'}),
    "list changed by a function": (
        'T = ["find"]\ndef add(): T.append("send")\nadd()\na = Agent("A", tools=T)  # SW044',
        {},
    ),
    "proofs changed by a function": (CLASS.format("  # SW044", "") + 'def f(): Flow.proofs = ["x -> [y]"]\nf()', {}),
    "stage added by a function": (CLASS.format("  # SW044", "") + "def f(): Flow.t = Flow.s\nf()", {}),
    "body swapped by a function": (
        CLASS.format("", "  # SW044") + 'def f(): object.__setattr__(Flow.s, "body", f)\nf()',
        {},
    ),
    "tool wrapped": (
        AGENT,
        {"functions/tools/t.py": "from stepward import tool\n@staticmethod\n@tool\ndef t(): ...  # SW044"},
    ),
    "misspelt tool in a rule": (AGENT, {"functions/policy.py": RULE.replace('send"])', 'sned"])  # SW045')}),
    "rule replaced": (AGENT, {"functions/policy.py": f"{RULE}  # SW045\n{RULE}"}),
    "rule in the wrong file": (AGENT, {"functions/policies.py": f"{RULE}  # SW045"}),
    "hook in the wrong file": (
        AGENT,
        {"functions/hook.py": 'import stepward\n@stepward.on("ended")\ndef f(event): ...  # SW045'},
    ),
    "unknown model": ('a = Agent("A", model="fsat")  # SW046', {"functions/model.py": MODELS}),
    "class for a model": ('a = Agent("A", model="Echo")  # SW046', {"functions/model.py": MODELS}),
    "untyped parameter": (AGENT, {"functions/tools/t.py": "from stepward import tool\n@tool\ndef t(x): ...  # SW047"}),
    "unknown detector": ('a = Agent("A", detectors=["crad"])  # SW047', {}),
    "instructions that are not text": ("import os\na = Agent(os.getcwd)  # SW022", {}),
    "collect that is no model": (CLASS.format("", "").replace("@stage()", "@stage(collect=dict)  # SW022"), {}),
}


@pytest.mark.parametrize(("flow", "files"), REFUSED.values(), ids=REFUSED)
def test_compiling_refuses(tmp_path, flow, files):
    assert_marked(tmp_path, refusal(tmp_path, flow, files, read=compile_project))


def test_definitions_that_only_importing_reveals_are_refused(tmp_path):
    flow = AGENT + '\nimport stepward\nb = getattr(stepward, "Agent")("B")'
    tools = "from stepward import tool\ndef f(): ...\nf = tool(f)"
    error = refusal(tmp_path, flow, {"functions/tools/t.py": tools}, read=compile_project)
    assert [(each.file, each.code) for each in error.problems] == [
        ("functions/tools/t.py", "SW044"),
        ("state_machines/flow.py", "SW044"),
    ]


def test_rules_may_be_imported_into_the_policy_file(tmp_path):
    files = {"functions/policy.py": "from .rules import limit", "functions/rules.py": RULE}
    assert list(compile_project(write(tmp_path, AGENT, files)).manifests) == ["a"]


def marked(root, value):
    return write(root, AGENT, {"functions/shared/mark.py": f"VALUE = {value}"})


def value():
    return importlib.import_module("functions.shared.mark").VALUE


def test_each_use_imports_afresh_from_its_own_root(tmp_path, monkeypatch):
    other = write(tmp_path / "other", AGENT, {"functions/__init__.py": "", "functions/policy.py": ""})
    monkeypatch.syspath_prepend(other)
    for number in (1, 2):  # the same size, within a second: a .pyc would be trusted
        with project_modules(marked(tmp_path / "mine", number)):
            assert value() == number
            with pytest.raises(ModuleNotFoundError):
                importlib.import_module("functions.policy")
    assert sys.modules["functions.shared.mark"].VALUE == 2


def test_a_nested_use_gives_the_outer_its_modules_back(tmp_path):
    with project_modules(marked(tmp_path / "outer", 1)):
        outer = importlib.import_module("functions.shared.mark")
        with project_modules(marked(tmp_path / "inner", 2)):
            assert value() == 2
        assert importlib.import_module("functions.shared.mark") is outer
        assert "outer" in importlib.import_module("functions.tools.bank").__file__


def test_threads_do_not_see_each_others_projects(tmp_path):
    def read(number):
        with project_modules(marked(tmp_path / str(number), number)):
            return value()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(32))) == list(range(32))
