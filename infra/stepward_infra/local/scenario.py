"""A scenario scripts the outside world for one run: the user, the model, the approvers and any tools."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from stepward.errors import DefinitionError, InvalidValue, StepwardError
from stepward.models.scripted import ScriptedModel
from stepward.values.plain import plain
from stepward_infra.documents import Document, explain, read_document


class ScenarioError(StepwardError):
    """A scenario is malformed, or does not fit the project. The message names the field."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Ballot(_Strict):
    decision: Literal["approve", "deny", "expire"]
    by: str | None = None
    #: By default, every group that the approval asks for.
    groups: list[str] | None = None
    args: dict[str, Any] | None = None
    comment: str | None = None


class ToolScript(_Strict):
    """Without `returns`, `error` or `raises`, the tool's real code runs."""

    returns: Any = None
    #: The message of a `ToolError`.
    error: str | None = None
    #: The message of an unexpected exception.
    raises: str | None = None
    #: The Lambda dies before, or after, the tool's code.
    crash: Literal["before", "after"] | None = None
    #: For how many attempts `error`, `raises` and `crash` hold. By default, all.
    times: int | None = Field(default=None, ge=1)


class Move(_Strict):
    to: str
    note: str = ""
    #: Added before the move is asked for.
    checks: list[Any] = []
    basis: Any = None


class Report(_Strict):
    result: Literal["pass", "fail"]
    detail: str = "scripted; nothing was run"


def _shorthand_for(key: str) -> BeforeValidator:
    """Lets text stand for a mapping with that one key."""
    return BeforeValidator(lambda entry: {key: entry} if isinstance(entry, str) else entry)


class Scenario(_Strict):
    workflow: str
    description: str = ""
    message: str | None = None
    context: dict[str, Any] = {}
    principal: str = "user"
    breakpoints: list[str] = []
    model: Any = None
    replies: list[str] = []
    approvals: list[Annotated[Ballot, _shorthand_for("decision")]] = []
    tools: dict[str, ToolScript] = {}
    #: For a runbook: its worker's moves, and the result of each command or predicate that it is asked to run.
    moves: list[Annotated[Move, _shorthand_for("to")]] = []
    reports: list[Annotated[Report, _shorthand_for("result")]] = []

    @field_validator("model")
    @classmethod
    def _script(cls, turns: Any) -> Any:
        try:
            return turns if turns is None else ScriptedModel(turns).turns
        except DefinitionError as error:
            raise ValueError(str(error)) from None

    @cached_property
    def scripted_model(self) -> ScriptedModel | None:
        return None if self.model is None else ScriptedModel(self.model)


def load_scenario(source: Scenario | Mapping[str, Any] | str | Path) -> Scenario:
    """Raises `ScenarioError`, or `DocumentError` for a file that cannot be parsed."""
    if isinstance(source, Scenario):
        return source
    document = (
        Document(Path("scenario"), dict(source), {}) if isinstance(source, Mapping) else read_document(Path(source))
    )
    try:
        return Scenario.model_validate(_given_keys(document))
    except ValidationError as error:
        lines = []
        for each in error.errors():
            parts: dict[str, Any] = {"approvals": Ballot, "tools": ToolScript, "moves": Move, "reports": Report}
            shape = parts.get(str(each["loc"][:1] and each["loc"][0]), Scenario)
            line = document.line(each["loc"])
            lines.append(f"{document.file}{f':{line}' if line else ''}: {explain(each, list(shape.model_fields))}")
        raise ScenarioError("\n".join(lines)) from None


def _given_keys(document: Document) -> Any:
    """The data without its empty keys, which count as absent. A context that cannot be stored is refused."""
    data = document.data
    if not isinstance(data, dict):
        return data
    try:
        plain(data.get("context"))
    except InvalidValue as error:
        raise ScenarioError(f"{document.file}: context: {error}") from None
    return {key: value for key, value in data.items() if value is not None}
