"""The check that every new state passes. It runs the author's `State`, so it belongs in the stage Lambda."""

from typing import Any

from stepward import limits
from stepward.definition.manifest import Manifest
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.values.hints import render_errors
from stepward.values.plain import plain
from stepward.vault import declared
from stepward.vault.sealer import Sealer


def checked_state(manifest: Manifest, workflow: Any, state: Json, sealer: Sealer) -> Json:
    """The state with its defaults filled in. Fields that `State` ignores are kept. Validators see `Vaulted` values."""
    if len(dumps(state).encode()) > limits.STATE_BYTES:
        raise InvalidValue(f"the state may be {limits.STATE_BYTES} bytes at most")
    if not manifest.graph.has_state:
        return state
    from pydantic import ValidationError

    model, marks = workflow.State, manifest.vaulted
    clear = declared.opened(declared.vaulted(state, marks, sealer), marks, sealer) if marks else state
    try:
        checked: Json = {**clear, **plain(model.model_validate(clear))}
    except ValidationError as error:
        reason = render_errors(error.errors())
        reason = sealer.seal(reason) if marks else reason
        raise InvalidValue(f"the state does not fit {model.__name__}: {reason}") from None
    return dict(sealer.mask(declared.vaulted(checked, marks, sealer))) if marks else checked
