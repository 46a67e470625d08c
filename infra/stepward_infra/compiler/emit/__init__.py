"""Graph -> Amazon States Language: a Standard machine for the graph, and an Express one for its stages' loops.

standard.py  the graph that the author drew, with its waits
express.py   each stage's loop, as a child that returns at an edge, a wait or an ending
loop.py      the loop itself, for whichever machine runs it
states.py    single states, and their retries

Only the policy Lambda's output travels between states: ids and routing fields, never text.
"""

import json
from typing import Any

from stepward_infra.compiler.emit.express import emit_express
from stepward_infra.compiler.emit.loop import functions_of, loops
from stepward_infra.compiler.emit.standard import count_groups, emit
from stepward_infra.compiler.emit.states import EXPRESS, placeholder

__all__ = ["EXPRESS", "count_groups", "emit", "emit_express", "functions_of", "loops", "placeholder", "render"]


def render(machine: dict[str, Any]) -> str:
    return json.dumps(machine, indent=1) + "\n"
