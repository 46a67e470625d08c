import json
import random
from pathlib import Path
from textwrap import dedent, indent

import jsonschema
import pytest

from stepward.definition.graph import Graph
from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.problems import CompileError
from stepward_infra.compiler.project import read_graphs
from stepward_infra.compiler.runbook.keys import schema_text
from stepward_infra.documents import read_document
from stepward_infra.reports.export import to_json
from support.projects import REPO, write_project

EVERY_KEY = Path(__file__).with_name("every_key.yaml")
SMALL = """\
initial: a
nodes:
  a:
    prompt: Do it.
{node}
  b: Done.
edges:
  - from: a
    to: b
{edge}
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text, name="book.yaml"):
        write_project(tmp_path, files={f"state_machines/{name}": ""})
        file = tmp_path / "state_machines" / name
        file.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        (graph,) = read_graphs(tmp_path, file)
        return graph

    return loaded


def small(node="", edge=""):
    """`node` is on line 5, and `edge` on line 10."""
    return SMALL.format(node=f"    {node}", edge=f"    {edge}")


def keys_in(data):
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return {*(data if isinstance(data, dict) else ()), *(key for item in items for key in keys_in(item))}


def test_every_key_loads_and_fits_the_schema(load):
    schema, data = json.loads(schema_text()), read_document(EVERY_KEY).data
    declared = {key for model in (schema, *schema["$defs"].values()) for key in model["properties"]}
    assert declared - keys_in(data) == set()
    jsonschema.validate(data, schema)

    graph = load(EVERY_KEY.read_text())
    prepare, build = graph.stage("prepare").node, graph.stage("build")
    assert graph.name == "Release-2-0"
    assert prepare["prompt"] == "Gather what the release needs."
    assert [(check["type"], check["blocking"]) for check in prepare["before_transfer"]] == [
        *[("checklist", True)] * 3,  # the first stands for `multi_agent`
        *[("predicate", True)] * 2,
        ("predicate", False),
    ]
    assert prepare["before_transfer"][4]["equals"] is None
    assert prepare["dynamic"]["min_items"] == 1
    assert (build.continues, build.budget_tokens, build.max_visits) == (("on_policy_rejected",), 1000, 2)
    assert [graph.stage(name).endings for name in ("build", "publish", "dropped")] == [
        (),
        ("completed",),
        ("rejected",),
    ]
    assert Graph.from_json(json.loads(json.dumps(graph.to_json()))).definition == graph.definition


def test_the_committed_schema_is_current_and_refuses_a_misspelt_key():
    assert (REPO / "docs" / "runbook.schema.json").read_text() == schema_text(), "run `stepward schema`"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"initial": "a", "nodes": {"a": {"before_tranfer": "x"}}}, json.loads(schema_text()))


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (small("before_tranfer: Tested"), 5, "did you mean 'before_transfer'?"),
        (small("before_transfer:"), 5, "is empty; indent its checks"),
        (small("prompt: Again."), 5, "'prompt' is given twice, first on line 4"),
        (small("pre_request: Again."), 3, "keep one"),
        (small("before_transfer: {type: comand, run: x}"), 5, "did you mean 'command'?"),
        (small("before_transfer: {type: command, run: x, timout: 3}"), 5, "did you mean 'timeout'?"),
        (small("before_transfer: [x, {type: command}]"), 5, "before_transfer.1.run: Field required; add it"),
        (small("before_transfer: [Tests: pass]"), 5, "needs a `type`"),
        (small("before_transfer: [3]"), 5, "must be a sentence"),
        (small("before_transfer: {type: checklist, items: []}"), 5, "at least 1"),
        (small("before_transfer: {type: message, text: x, blocking: no}"), 5, "write true or false"),
        (small("out_hook: {type: message, text: x, blocking: false, on_failure: block}"), 5, "contradicts"),
        (small("before_transfer: {type: predicate, path: p, equals: 1}"), 5, "add the `json_path`"),
        (small("in_hook: {type: predicate, path: p, json_path: a, equals: 99999999999999999}"), 5, "2^53"),
        (small("in_hook: {type: command, run: 'echo {state.name}'}"), 5, "never pasted"),
        (small("in_hook: {type: llm_review, prompt: x, accept_regex: '('}"), 5, "not a regular expression"),
        (small("dynamic_before_transfer: {min_item: 1}"), 5, "did you mean 'min_items'?"),
        (small("max_visits: '3'"), 5, "without quotes"),
        (small("ending: failed"), 5, "also an edge out"),
        (small("on_error: nowhere"), 5, "unknown stage 'nowhere'"),
        (small("tools: [lok]"), 5, "did you mean 'look'?"),
        (small("before_transfer: {type: tool, name: look}"), 5, "does not list it"),
        (small("tools: [pay]", "hook: {type: tool, name: pay}"), 10, "SW061"),
        (small("tools: [pay, look]\n    in_hook: {type: tool, name: pay}"), 6, "could repeat it"),
        (small("min_evidence: verified", "condition: {type: command, run: x}"), 10, "evidence is reported"),
        (small("min_evidence: judged", "condition: It works"), 10, "evidence is claimed"),
        (small("in_hook: The brief was read\n    worker: model"), 5, "can confirm nothing"),
        (small().replace("b: Done.", "b: {worker: model, out_hook: It is sent}"), 6, "can confirm nothing"),
        (small("in_hook: {type: predicate, path: p, non_empty: false}"), 5, "tests nothing"),
        *[
            (small(f"in_hook: {{type: predicate, path: '{path}', exists: false}}"), 5, "never be found")
            for path in ("~/lock", "$OUT/lock", "*.{orig,rej}", "out\\lock")
        ],
        (small("in_hook: {type: command, run: '# pytest'}"), 5, "only a comment"),
        (small("in_hook: {type: command, run: 'echo #123 && false'}"), 5, "drop all from the #"),
        *[
            (small(f"in_hook: {{type: command, run: '{line}'}}"), 5, "tests a pipeline")
            for line in ("! a | grep b", "if a | grep b; then exit 1; fi", "a | grep b && exit 1 || true")
        ],
        *[
            (
                small(f"pre_request: {style}\n      Work.\n      {key}").replace("prompt: Do it.", ""),
                7,
                "indent it less",
            )
            for style in "|>"
            for key in ("before_transfer:", "- {type: command, run: x}", "min_evidence: human", "requires: [paid]")
        ],
        (
            small(edge="condition:\n      type: manual\n      prompt: |\n        Ok?\n        approvers: 2"),
            14,
            "it less",
        ),
        (small(edge="condition: []"), 10, "is empty"),
        *[
            (small(edge=f"condition:\n      - {text}"), 11, "looks like a typed check")
            for text in ("type:command run:pytest", "run:pytest", "type=command", "manual", "'type: command'")
        ],
        *[
            (small(edge=f"condition:\n      type: command\n      run: {text}"), 12, said)
            for text, said in [
                ("grep -q #123 f && false", "YAML drops '#123"),
                ("grep #todo f", "YAML drops '#todo"),
                ("echo # and && false", "YAML drops '# and"),
                ("echo one\n        false", "joins the lines"),
                ("! grep -q x f", "quote the text"),
            ]
        ],
        (small(edge="condition: It fixes #123 and has a test"), 10, "YAML drops '#123"),
        (small("min_evidence:"), 5, "has no value"),
        (small(edge="condition:\n      type: llm_review\n      prompt: x\n      accept_contains: #OK"), 13, "no value"),
        (small("min_evidence: human"), 8, "nothing checks its move to 'b'"),
        (small(edge="conditon: x"), 10, "did you mean 'condition'?"),
        (small(edge="max_attempts: 0"), 10, "greater than or equal to 1"),
        (small() + "  - {from: a, to: bb}", 11, "did you mean 'b'?"),
        (small() + "  - {from: aa, to: b}", 11, "did you mean 'a'?"),
        (small() + "  - {from: a, to: b}", 11, "twice, first on line 8"),
        (small() + "proofs: [a passes]", 11, "is not a claim"),
        (small().replace("initial: a", "initial: c"), 1, "initial node 'c' is unknown"),
        (small().replace("b: Done.", "b: {before_transfer: Tested}"), 6, "would never apply"),
        (small().replace("b: Done.", "b: Done.\n  c: Lost."), 7, "unreachable"),
        (small().replace("b: Done.", "b:\n  c:") + "  - {from: a, to: c}\n  - {from: c, to: c}", 7, "add an edge"),
        (small("min_evidence: reported\n    dynamic_before_transfer: {required: true}"), 9, "nothing checks"),
        (small(f"out_hook: [&long {'x' * 9000}{', *long' * 20}]"), 3, "over 256 KB"),
        ("- a\n- b", 0, "must be a mapping"),
        ("#" * 300_000, 0, "larger than 256 KB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_mistake_is_one_problem_with_its_line_and_fix(load, text, line, said):
    with pytest.raises(CompileError) as caught:
        load(text)
    (problem,) = caught.value.problems
    assert (problem.file, problem.line) == ("state_machines/book.yaml", line)
    assert said in str(problem)


def test_comments_and_prose_are_not_taken_for_slips(load):
    prompt = "tools: use few\ntimeout: ask if it is slow\n`in_hook:` is a key\n```\nin_hook: x\n```\n"
    text = small(edge="condition:\n      - type: command #why\n        run: grep '#1' f | wc -l  # the count")
    node = load(text.replace("Do it.", "|\n" + indent(prompt, " " * 6))).stage("a").node
    assert (node["prompt"], node["exits"]["b"]["condition"][0]["run"]) == (prompt, "grep '#1' f | wc -l")


def test_yes_no_on_and_off_are_names(load):
    edges = "[{from: yes, to: no}, {from: no, to: on}, {from: on, to: off}]"
    graph = load(f"initial: yes\nnodes: {{yes: a, no: b, on: c, off: d}}\nedges: {edges}")
    assert list(graph.by_name) == ["yes", "no", "on", "off"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("book.yaml", lambda text: text.encode("utf-8-sig")),
        ("book.yaml", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
        ("book.yaml", lambda text: text.encode("utf-16-be")),
        ("book.yml", lambda text: f"%YAML 1.2\n---\n{text}...\n".encode()),
        ("book.YAML", str.encode),
    ],
)
def test_how_a_file_is_saved_changes_nothing(load, name, save):
    text = EVERY_KEY.read_text()
    assert load(save(text), name).definition == load(text).definition


@pytest.mark.parametrize(("title", "name"), [("Café run", "Cafe-run"), ("Cafe\u0301", "Cafe"), ("发布", "book")])
def test_any_title_gives_a_name_that_can_be_deployed(load, title, name):
    assert load(f"name: {title}\n{small()}").name == name


def test_the_hash_covers_the_data_and_not_the_layout(load):
    def shuffled(value, generator):
        if isinstance(value, dict):
            return {key: shuffled(value[key], generator) for key in generator.sample(list(value), len(value))}
        return [shuffled(item, generator) for item in value] if isinstance(value, list) else value

    text, data = EVERY_KEY.read_text(), read_document(EVERY_KEY).data
    definition = load(text).definition
    assert {load(json.dumps(shuffled(data, random.Random(seed)))).definition for seed in range(5)} == {definition}
    for old, new in [("make notes", "make note"), ("Ship it?", "Ship?"), ("max_attempts: 3", "max_attempts: 4")]:
        assert load(text.replace(old, new)).definition != definition


def test_a_runbook_may_loop_for_good(load):
    graph = load(small() + "  - {from: b, to: a}")
    assert {stage.endings for stage in graph.stages} == {("failed",)}


def test_a_fallback_round_the_gate_breaks_the_proof(tmp_path):
    write_project(tmp_path, files={"state_machines/book.yaml": small("on_max_turns: b") + "proofs: ['a:b -> [b]']"})
    with pytest.raises(CompileError, match=r"book.yaml:11: SW040 .*on_max_turns"):
        compile_project(tmp_path)


def test_yaml_and_python_export_the_same_stages_and_edges(tmp_path):
    book = """
        initial: write
        proofs: ["test:ship -> [ship]"]
        nodes: {write: Write., test: {tools: [look], on_max_turns: stop}, ship: Ship., stop: {ending: failed}}
        edges: [{from: write, to: test}, {from: test, to: write}, {from: test, to: ship}]
    """
    flow = """
        class Flow(Workflow):
            proofs = ["test:ship -> [ship]"]

            @stage(initial=True)
            async def write(self):
                return Transition.to("test")

            @stage(tools=["look"], on_max_turns="stop")
            async def test(self):
                return Transition.to("ship" if await self.tools.look() else "write")

            @stage()
            async def ship(self):
                return Transition.complete(None)

            @stage()
            async def stop(self):
                return Transition.fail("stopped")
    """
    graphs = read_graphs(write_project(tmp_path, flow=flow, files={"state_machines/book.yaml": book}))
    from_yaml, from_python = (to_json(graph, []) for graph in graphs)
    assert len(from_yaml["edges"]) == 4
    for key in ("initial", "stages", "edges", "tools_by_stage", "tools"):
        assert from_yaml[key] == from_python[key]
    assert graphs[0].proofs == graphs[1].proofs
