"""The kinds of stage, a folder each. `stepward.engine.kind` is what each must answer."""

from stepward.engine.kind import Kind
from stepward.kinds import agent, code, collect, each, parallel, runbook

#: By the `kind` that a compiled stage has.
KINDS: dict[str, Kind] = {
    "agent": agent.Agent(),
    "code": code.Code(),
    "collect": collect.Collect(),
    "parallel": parallel.Parallel(),
    "each": each.ForEach(),
    "node": runbook.Runbook(),
}
