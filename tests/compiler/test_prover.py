import random
from collections import Counter

import pytest

from stepward.definition.graph import Edge, Graph, Proof, Stage, ToolInfo
from stepward_infra.compiler.prove.claims import ClaimError, parse_claim
from stepward_infra.compiler.prove.dominators import Dominators
from stepward_infra.compiler.prove.on_graph import prove
from support.random_graphs import random_claim, random_graph


def graph_of(**stages):
    """Each stage is "kind:target ... +tool ...". The first is initial."""
    built = tuple(
        Stage(
            name,
            "code",
            edges=tuple(Edge(*word.split(":")) for word in text.split() if ":" in word),
            tools=tuple(word[1:] for word in text.split() if word[0] == "+"),
        )
        for name, text in stages.items()
    )
    return Graph("g", built[0].name, built, tools=tuple({ToolInfo(tool) for each in built for tool in each.tools}))


def answer(graph, claim):
    (verdict,) = prove(graph, [parse_claim(claim)])
    return verdict.holds or verdict.path


@pytest.mark.parametrize("kind", ["on_max_turns", "on_error", "handoff", "digress"])
def test_only_an_ordinary_exit_passes_a_gate(kind):
    assert answer(graph_of(start="to:gate", gate="to:pay", pay="+send"), "gate -> [send]") is True
    leaky = graph_of(start="to:gate", gate=f"to:pay {kind}:pay", pay="+send")
    assert answer(leaky, "gate -> [send]") == answer(leaky, "gate:pay -> [pay]") == f"start -> gate -[{kind}]-> pay"


def test_a_tool_stands_for_every_stage_that_lists_it():
    graph = graph_of(start="to:gate +send", gate="to:pay +check", pay="+send")
    assert answer(graph, "gate -> [pay]") is True
    assert answer(graph, "gate -> [send]") == "start"
    assert answer(graph, "gate -> [check]") == "start -> gate"


def test_a_name_that_is_both_a_stage_and_a_tool_stands_for_both():
    assert answer(graph_of(start="to:gate +pay", gate="to:pay", pay=""), "gate -> [pay]") == "start"


def test_a_fail_exit_satisfies_only_the_weaker_form():
    graph = graph_of(gate="to:passed to:failed", passed="to:pay", failed="to:pay", pay="")
    assert answer(graph, "gate -> [pay]") is True
    assert answer(graph, "gate:passed -> [pay]") == "gate -> failed -> pay"


@pytest.mark.parametrize(
    "claim", ["gate -> [lost]", "gate -> [drop]", "lost -> [pay]", "gate -> [gate]", "gate:lost -> [pay]", "x -> [pay]"]
)
def test_a_claim_that_says_nothing_is_an_error(claim):
    with pytest.raises(ClaimError):
        answer(graph_of(gate="to:pay", pay="", lost="to:pay +drop"), claim)


@pytest.mark.parametrize(
    "text", ["", "a", "a -> b", "a -> [b] c", "a: -> [b]", "a:b:c -> [d]", "a -> [b c]", "a -> [,]"]
)
def test_a_malformed_claim_is_an_error(text):
    with pytest.raises(ClaimError, match="is not a claim"):
        parse_claim(text)


@pytest.mark.parametrize("text", ["a-1:b->[c,d]", " a-1 : b  ->  [ c , d, c, ] "])
def test_spacing_in_a_claim_is_free(text):
    assert parse_claim(text) == Proof("a-1", ("c", "d"), "b")


def distances(graph, allowed):
    found = {graph.initial: 0}
    for _ in graph.stages:
        for stage in graph.stages:
            for edge in stage.edges:
                if stage.name in found and allowed(stage.name, edge):
                    found[edge.target] = min(found.get(edge.target, 999), found[stage.name] + 1)
    return found


def test_the_prover_agrees_with_a_plain_search_on_2000_graphs():
    outcomes = Counter()
    for seed in range(2000):
        rng = random.Random(seed)
        graph = random_graph(rng)
        live = distances(graph, lambda *_: True)
        expected = {}
        for claim in dict.fromkeys(random_claim(rng, graph) for _ in range(4)):

            def allowed(source, edge, claim=claim):
                return not (source == claim.gate and edge.kind == "to" and claim.next in (None, edge.target))

            goals = {
                stage.name
                for stage in graph.stages
                if any(claim.targets[0] in (stage.name, *each.tools) for each in (stage, *stage.branches))
            }
            if claim.gate in live and goals & live.keys():
                expected[claim] = goals, allowed
            else:
                outcomes["error"] += 1
                with pytest.raises(ClaimError):
                    prove(graph, [claim])
        for verdict, (goals, allowed) in zip(prove(graph, list(expected)), expected.values(), strict=True):
            around = [steps for name, steps in distances(graph, allowed).items() if name in goals]
            assert verdict.holds == (not around), (seed, verdict)
            outcomes[verdict.holds, verdict.claim.next is None] += 1
            if around:
                path = verdict.counterexample
                assert (path[0], path[-1] in goals, len(path) - 1) == ("s0", True, min(around)), (seed, verdict)
                for source, kind, target in zip(path[:-1], verdict.edges, path[1:], strict=True):
                    assert Edge(kind, target) in graph.by_name[source].edges and allowed(source, Edge(kind, target))
    assert len(outcomes) == 5 and min(outcomes.values()) > 50, outcomes


def test_dominators_match_their_definition_for_every_pair():
    for seed in range(500):
        rng = random.Random(seed)
        nodes = range(rng.randint(1, 24))
        successors = [[rng.choice(nodes) for _ in range(rng.randint(1, 3))] for _ in nodes]

        def reached(without, successors=successors):
            walk = [0] if without != 0 else []
            for node in walk:
                walk += {each for each in successors[node] if each != without and each not in walk}
            return set(walk)

        tree = Dominators(successors, 0)
        for a in nodes:
            assert {b for b in nodes if tree.dominates(a, b)} == reached(None) - reached(a), seed


def test_a_deep_graph_needs_no_recursion():
    count = 5000
    graph = graph_of(**{f"s{i}": f"to:s{min(i + 1, count - 1)} on_error:s{i // 2}" for i in range(count)})
    assert answer(graph, f"s1:s2 -> [s{count - 1}]") is True
    assert answer(graph, f"s{count - 1} -> [s{count - 2}]").count("->") == count - 2
