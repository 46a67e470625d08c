"""A stage's loop. Its states are named "<prefix>.<part>", and it is entered at Policy:

Policy -> Route -+-> Model or Code ---------> Policy
                 +-> Tool.<name> or Tools --> Model or Code
                 +-> Notify ----------------> Route
                 +-> whatever else its machine routes to
"""

from dataclasses import dataclass

from stepward import limits
from stepward.definition.graph import Graph, Stage
from stepward.kinds import KINDS
from stepward_infra.compiler.emit.states import BRIEFLY, State, States, catch, choice, reference, task, when


@dataclass(frozen=True)
class Loop:
    """That of a stage, or of one branch of a `Parallel`."""

    graph: Graph
    stage: Stage
    parallel: Stage | None = None

    @property
    def name(self) -> str:
        return f"{self.parallel.name}:{self.stage.name}" if self.parallel else self.stage.name

    @property
    def where(self) -> State:
        """What policy is told, as literals."""
        return {"stage": self.parallel.name, "branch": self.stage.name} if self.parallel else {"stage": self.name}

    @property
    def slowest_tool(self) -> int:
        return max((self.graph.tool(tool).timeout for tool in self.stage.tools), default=0)

    @property
    def is_express(self) -> bool:
        chosen = self.graph.standard.isdisjoint({self.name, self.where["stage"]})
        return chosen and self.slowest_tool <= limits.EXPRESS_TOOL_SECONDS

    def work(self, prefix: str) -> tuple[list[State], States]:
        """The workers and the tools, and the rules of Route that lead to them."""
        policy, tools = f"{prefix}.Policy", self.stage.tools
        names = KINDS[self.stage.kind].workers(self.graph, self.stage)
        workers = {name: f"{prefix}.{'Model' if name == 'model' else 'Code'}" for name in names}
        rules = [when(name, state) for name, state in workers.items()]
        states = {state: _worker(name, policy) for name, state in workers.items()}
        if tools:
            back = next(iter(workers.values()))
            rules += [
                *(when(f"tool:{tool}", f"{prefix}.Tool.{tool}") for tool in tools),
                when("tools", f"{prefix}.Tools"),
            ]
            states |= {f"{prefix}.Tool.{tool}": self._tool(tool, "$.calls[0]", back, policy) for tool in tools}
            states[f"{prefix}.Tools"] = self._batch(prefix, back, policy)
        return rules, states

    def _batch(self, prefix: str, back: str, policy: str) -> State:
        """Each item retries and catches for itself: a failing item would otherwise end, or repeat, its siblings."""
        done, tools = f"{prefix}.Each.Done", {tool: f"{prefix}.Each.Tool.{tool}" for tool in self.stage.tools}
        states = {f"{prefix}.Each": choice([when(tool, state, "$.tool") for tool, state in tools.items()], done)}
        states |= {state: self._tool(tool, "$", done, done) for tool, state in tools.items()}
        states[done] = {"Type": "Succeed"}
        return {
            "Type": "Map",
            "ItemsPath": "$.calls",
            "ItemProcessor": {"ProcessorConfig": {"Mode": "INLINE"}, "StartAt": f"{prefix}.Each", "States": states},
            "ResultPath": None,
            "Catch": catch(policy),
            "Next": back,
        }

    def _tool(self, tool: str, call: str, then: str, caught: str) -> State:
        return task(f"tool:{tool}", {"call.$": call}, then, caught, self.graph.tool(tool).timeout, BRIEFLY)


def _worker(function: str, policy: str) -> State:
    """Policy reads `$.error`. Of other failures it needs no telling: the journal and the grants show them."""
    return {**task(function, {"cursor.$": "$"}, policy, policy, waiting=BRIEFLY), "Catch": catch(policy, "$.error")}


def loops(graph: Graph) -> list[Loop]:
    return [
        loop
        for stage in graph.stages
        for loop in (Loop(graph, stage), *(Loop(graph, b, stage) for b in stage.branches))
    ]


def functions_of(graph: Graph) -> list[str]:
    """The Lambdas that a workflow's state machines call."""
    used: set[str] = {worker for _, stage in graph.lanes for worker in KINDS[stage.kind].workers(graph, stage)}
    used |= {"stage"} if graph.has_state else set()  # the API has it validate edits
    tools = sorted({tool for stage in graph.stages for tool in stage.reachable_tools})
    return ["policy", "wait", "hooks", *sorted(used), *(f"tool:{tool}" for tool in tools)]


def opening(graph: Graph, op: str, express: State) -> State:
    """The payload of an execution's first step, which pins its Lambdas and, in `express`, its child."""
    versions = {function: reference(function) for function in functions_of(graph)}
    return {"op": op, "workflow": graph.name, "versions": versions | express}
