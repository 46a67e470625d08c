"""Seeded random graphs, with cycles, fallback edges, handoffs, digressions and parallel blocks."""

from stepward.definition.graph import FALLBACKS, Edge, Graph, Proof, Stage, ToolInfo

TOOLS = ("pay", "look")
KINDS = ("to",) * 12 + ("handoff", *list(FALLBACKS)[:3])


def random_graph(rng, most=14):
    """Most stages are reachable. Each digression has one caller's depth, pops, and may have a fallback edge."""
    names = [f"s{index}" for index in range(rng.randint(2, most))]
    edges = {name: set() for name in names}

    def connect(source, target):
        kind = rng.choice(KINDS)
        if kind in ("to", "handoff") or all(edge.kind != kind for edge in edges[source]):
            edges[source].add(Edge(kind, target))

    def tools():
        return tuple(tool for tool in TOOLS if rng.random() < 0.12)

    for index, name in enumerate(names[1:], 1):
        connect(rng.choice(names[max(0, index - 2) : index]), name)
    for _ in range(rng.randrange(len(names))):
        connect(rng.choice(names), rng.choice(names))
    stages = []
    for index in range(rng.randrange(3)):
        for caller in rng.sample(names, 2):
            edges[caller].add(Edge("digress", f"d{index}"))
        fallback = (Edge("on_error", rng.choice(names)),) if rng.random() < 0.3 else ()
        stages.append(Stage(f"d{index}", "code", fallback, ("pop",), tools()))
    for name in names:
        own = tuple(sorted(edges[name]))
        if rng.random() < 0.15:
            stages.append(
                Stage(name, "parallel", own, branches=tuple(Stage(each, "agent", tools=tools()) for each in "01"))
            )
        else:
            stages.append(Stage(name, rng.choice(("agent", "code")), own, ("completed",), tools()))
    rng.shuffle(stages)
    listed = sorted({tool for stage in stages for tool in stage.reachable_tools})
    return Graph("random", "s0", tuple(stages), tools=tuple(map(ToolInfo, listed)))


def random_claim(rng, graph):
    gate = rng.choice(graph.stages)
    names = [name for name in (*graph.by_name, *(tool.name for tool in graph.tools)) if name != gate.name]
    return Proof(gate.name, (rng.choice(names),), rng.choice([None, *gate.targets("to")]))
