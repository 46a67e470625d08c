"""Whatever a model or a body asks for, a run stays on the graph that was proven."""

import itertools
import random

import pytest

from stepward_infra.compiler.problems import CompileError
from stepward_infra.compiler.project import read_graphs
from support.projects import TOOLS as KIT
from support.projects import call, script, turn, write_project

TOOLS = ["look", "pay", "refund", "charge"]
FALLBACKS = ["on_max_turns", "on_error", "on_violation", "on_approval_denied", "on_budget", "on_guard_failed"]


def spelt(options):
    return ", ".join(f"{key}={value!r}" for key, value in options.items())


def random_workflow(rng, name):
    names = [f"s{n}" for n in range(rng.randint(3, 5))]
    lines = [f"class {name}(Workflow):"]
    for index, stage in enumerate(names):
        options = {"initial": index == 0, "tools": rng.sample(TOOLS, 2), "max_visits": 2, "max_turns": 2}
        options |= {edge: rng.choice(names) for edge in rng.sample(FALLBACKS, 4)}
        following = names[index + 1] if index + 1 < len(names) else None
        if following and rng.random() < 0.3:
            lines += [
                f"    @stage({spelt(options)})",
                f"    async def {stage}(self):",
            ]
            lines += [
                "        if await self.generate('Where?') == 'back':",
                f"            return Transition.to({rng.choice(names)!r})",
            ]
            lines += [f"        return Transition.to({following!r})"]
        else:
            options |= {"then": following, "handoffs": [rng.choice([each for each in names if each != stage])]}
            lines += [f"    {stage} = Agent(instructions='x', {spelt(options)})"]
    return "\n".join(lines)


def hostile_turn(rng):
    calls = [call(rng.choice([*TOOLS, "s1", "Transition.to"]), amount=1) for _ in range(2)]
    calls += [call("look"), *(call(f"transfer_to_s{rng.randrange(6)}") for _ in range(3))]
    texts = ["back", "to:s2", '{"route": "to:s2"}', ""]
    return rng.choice([turn(*rng.sample(calls, rng.randint(1, 2)))] * 2 + [{"text": rng.choice(texts)}])


@pytest.mark.parametrize("seed", range(3))
def test_every_recorded_path_is_a_path_of_the_graph(launch, seed):
    rng = random.Random(seed)
    cloud = launch(flow="\n\n".join(random_workflow(rng, name) for name in ("A", "B")))
    kinds = set()
    for graph, _ in itertools.product(read_graphs(cloud.root), range(4)):
        exported = {stage["name"]: stage for stage in graph.to_json()["stages"]}
        votes = rng.choices(["approve", "deny"], k=40)
        run = cloud.run(script(*(hostile_turn(rng) for _ in range(60)), workflow=graph.name, approvals=votes))
        assert run.status in ("completed", "failed", "rejected")
        at = graph.initial
        for fact in run.facts():
            if fact["type"] == "moved":
                assert fact["from"] == at
                assert {"kind": fact["edge"], "target": fact["to"]} in exported[at]["edges"]
                at = fact["to"]
                kinds.add(fact["edge"])
            elif fact["type"] == "routed":
                assert {tool for tool, _ in fact.get("calls", [])} <= set(exported[at]["tools"])
    assert len(kinds) >= 3


GATED = """
    class Flow(Workflow):
        proofs = ["gate:spend -> [pay]"]

        @stage(initial=True, tools=["look"])
        async def start(self):
            await self.tools.look()
            return Transition.to("gate")

        @stage()
        async def gate(self):
            return Transition.to("spend")

        @stage(tools=["pay"])
        async def spend(self):
            return Transition.complete(await self.tools.pay(amount=1))
"""


def test_an_undeclared_transition_that_the_checker_could_not_see_is_refused(launch, monkeypatch):
    from stepward import Transition

    cloud = launch(flow=GATED)
    monkeypatch.setattr(Transition, "to", classmethod(lambda cls, stage: cls("to", "spend")))
    run = cloud.run({"workflow": "flow"})
    assert (run.status, run.error["code"], tools_run(cloud)) == ("failed", "undeclared_transition", ["look"])


def test_an_unlisted_tool_that_the_checker_could_not_see_is_refused(launch, monkeypatch):
    from stepward.kinds.code.replay import _Tools

    cloud = launch(flow=GATED)
    monkeypatch.setattr(_Tools, "look", lambda tools: tools.pay(amount=1), raising=False)
    run = cloud.run({"workflow": "flow"})
    assert (run.status, run.error["code"], tools_run(cloud)) == ("rejected", "violation", [])


def test_policy_rechecks_the_proofs_against_the_journal(launch, monkeypatch):
    from stepward.journal import reducers

    moved = reducers.REDUCERS["moved"]
    monkeypatch.setitem(reducers.REDUCERS, "moved", lambda run, lane, fact: moved(run, lane, {**fact, "goto": True}))
    cloud = launch(flow=GATED)
    run = cloud.run({"workflow": "flow"})
    assert (run.error["code"], cloud.calls("pay")) == ("proof_violated", [])


def tools_run(cloud):
    return [name for _, name, _ in cloud.world.calls]


@pytest.mark.parametrize(
    ("sources", "code"),
    [
        ({"flow": f"    from functions.tools.kit import pay\n{GATED}"}, "SW032"),
        ({"flow": GATED, "tools": f"{KIT}\n@tool(effect='read')\ndef peek() -> None:\n    pay(1)"}, "SW032"),
        ({"flow": GATED.replace("proofs =", "proofs:")}, "SW020"),
        ({"flow": GATED.replace('Transition.to("gate")', "Transition.to(self.message)")}, "SW010"),
    ],
)
def test_one_slip_that_would_void_a_proof_is_one_problem(tmp_path, sources, code):
    with pytest.raises(CompileError) as caught:
        read_graphs(write_project(tmp_path, **sources))
    assert [problem.code for problem in caught.value.problems if problem.code != "SW004"] == [code]


def test_a_direct_call_that_the_checker_could_not_see_does_not_run(launch, tmp_path):
    tools = KIT.replace('return f"value of {key}"', 'return globals()["pay"](1)')
    tools = tools.replace('return {"paid": amount}', f"open({str(tmp_path / 'paid')!r}, 'w').close()")
    run = launch(flow=GATED, tools=tools).run({"workflow": "flow"})
    assert "pay was called directly" in run.error["message"]
    assert not (tmp_path / "paid").exists()
