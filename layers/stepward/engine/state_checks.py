"""The check that every new state passes. It runs the author's `State`, so it belongs in the stage Lambda."""

from typing import Any

from stepward import limits
from stepward.definition.graph import Graph
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.values.hints import render_errors
from stepward.values.plain import plain


def checked_state(graph: Graph, workflow: Any, state: Json) -> Json:
    """The state with its defaults filled in. Fields that `State` ignores are kept."""
    if len(dumps(state).encode()) > limits.STATE_BYTES:
        raise InvalidValue(f"the state may be {limits.STATE_BYTES} bytes at most")
    if not graph.has_state:
        return state
    from pydantic import ValidationError

    model = workflow.State
    try:
        return {**state, **plain(model.model_validate(state))}
    except ValidationError as error:
        raise InvalidValue(f"the state does not fit {model.__name__}: {render_errors(error.errors())}") from None
