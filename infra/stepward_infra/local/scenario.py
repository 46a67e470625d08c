"""A scenario scripts the outside world for one run: the user, the model, the approvers, signals and any tools."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from stepward.errors import DefinitionError, InvalidValue, StepwardError
from stepward.journal.state import RunStatus
from stepward.models.scripted import ScriptedModel
from stepward.tenants import TENANT_RULE, is_tenant
from stepward.values.plain import plain
from stepward_infra.documents import Document, explain, read_document


class ScenarioError(StepwardError):
    """A scenario is malformed, or does not fit the project. The message names the field."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def _file(entry: Any) -> Any:
    if isinstance(entry, str | Path) or (isinstance(entry, dict) and all(type(v) is str for v in entry.values())):
        return entry
    raise ValueError("a file is a path, or {bucket, key}")


Files = list[Annotated[str | Path | dict[str, str], PlainValidator(_file)]]


def _span(entry: Any) -> timedelta:
    with suppress(TypeError, ValueError, OverflowError):
        span = entry if isinstance(entry, timedelta) else timedelta(**entry)
        if span > timedelta(0):
            return span
    raise ValueError("give a length of time, such as {days: 3} or {hours: 1, minutes: 30}")


class Step(_Strict):
    """An entry of `replies`, `approvals` or `signals`. In place of an answer, time may pass or the run be cancelled."""

    answers: ClassVar[tuple[str, ...]]

    wait: Annotated[timedelta, PlainValidator(_span)] | None = None
    expire: bool = False
    cancel: bool = False

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        answered = any(getattr(self, name) not in (None, []) for name in self.answers)
        if answered + bool(self.wait) + self.expire + self.cancel != 1:
            raise ValueError(f"give one of {self.answers[0]}, wait, expire and cancel")
        return self


class Reply(Step):
    answers = ("message", "files")

    message: str | None = None
    files: Files = []


class Signal(Step):
    answers = ("name",)

    name: str | None = None
    data: dict[str, Any] = {}


class Ballot(Step):
    answers = ("decision",)

    decision: Literal["approve", "deny", "expire"] | None = None
    by: str | None = None
    #: By default, every group that the approval asks for.
    groups: list[str] | None = None
    args: dict[str, Any] | None = None
    comment: str | None = None


class _Answer(_Strict):
    returns: Any = None
    #: The message of a `ToolError`.
    error: str | None = None
    #: The message of an unexpected exception.
    raises: str | None = None


class Result(_Answer):
    """For one call: the first with these `args`, or else the next."""

    args: dict[str, Any] | None = None


class ToolScript(_Answer):
    """Without `returns`, `error`, `raises` or `results`, the tool's real code runs."""

    results: list[Result] | None = None
    #: The Lambda dies before, or after, the tool's code.
    crash: Literal["before", "after"] | None = None
    #: For how many attempts `error`, `raises` and `crash` hold. By default, all.
    times: int | None = Field(default=None, ge=1)


class ExpectedCall(_Strict):
    name: str
    args: dict[str, Any] | None = None


class Gate(_Strict):
    """People were asked about a call of this tool."""

    name: str
    #: How many votes it needed, by group or of "anyone".
    approvers: dict[str, int] = {}
    self_approval: bool = False
    confirmation: bool = False


class Expect(_Strict):
    """Only what is given is compared."""

    status: RunStatus | None = None
    path: list[str] | None = None
    calls: list[ExpectedCall] | None = None
    gates: list[Gate] | None = None
    result: Any = None


class Move(_Strict):
    to: str
    note: str = ""
    #: Added before the move is asked for.
    checks: list[Any] = []
    basis: Any = None


class Report(_Strict):
    result: Literal["pass", "fail"]
    detail: str = "scripted; nothing was run"


def _shorthand_for(key: str, *flags: str) -> BeforeValidator:
    """Lets text stand for a mapping with that one key, or with the flag of that name."""

    def whole(entry: Any) -> Any:
        return ({entry: True} if entry in flags else {key: entry}) if isinstance(entry, str) else entry

    return BeforeValidator(whole)


def _reply(entry: Any) -> str | Reply:
    """Not a union, which would report each mistake once for each of its members."""
    if isinstance(entry, dict | Reply):
        return Reply.model_validate(entry)
    return TypeAdapter(str).validate_python(entry, strict=True)


def _tenant(name: str) -> str:
    if not is_tenant(name):
        raise ValueError(f"must be {TENANT_RULE}")
    return name


class Scenario(_Strict):
    workflow: str
    description: str = ""
    message: str | None = None
    context: dict[str, Any] = {}
    key: str | None = None
    files: Files = []
    principal: str = "user"
    tenant: Annotated[str, AfterValidator(_tenant)] | None = None
    claims: dict[str, JsonValue] = {}
    breakpoints: list[str] = []
    model: Any = None
    #: The model's turns for an item of a `ForEach`, by the item's text. Other items play `model`.
    items: dict[str, Any] = {}
    replies: list[Annotated[str | Reply, PlainValidator(_reply)]] = []
    approvals: list[Annotated[Ballot, _shorthand_for("decision", "cancel")]] = []
    signals: list[Annotated[Signal, _shorthand_for("name", "expire", "cancel")]] = []
    tools: dict[str, ToolScript] = {}
    #: For a runbook: its worker's moves, and the result of each command or predicate that it is asked to run.
    moves: list[Annotated[Move, _shorthand_for("to")]] = []
    reports: list[Annotated[Report, _shorthand_for("result")]] = []
    expect: Expect | None = None

    @field_validator("model", "items")
    @classmethod
    def _script(cls, turns: Any) -> Any:
        try:
            return turns if turns is None else ScriptedModel(turns).turns
        except DefinitionError as error:
            raise ValueError(str(error)) from None

    @cached_property
    def scripted_model(self) -> ScriptedModel | None:
        return None if self.model is None else ScriptedModel(self.model)

    @cached_property
    def scripted_items(self) -> dict[str, ScriptedModel]:
        return {item: ScriptedModel(turns) for item, turns in self.items.items()}


def load_scenario(source: Scenario | Mapping[str, Any] | str | Path) -> Scenario:
    """Raises `ScenarioError`, or `DocumentError` for a file that cannot be parsed."""
    if isinstance(source, Scenario):
        return source
    if isinstance(source, Mapping):
        document = Document(Path("scenario"), dict(source), {})
    else:
        document = read_document(Path(source), exact=True)
    try:
        return Scenario.model_validate(_given_keys(document))
    except ValidationError as error:
        lines = []
        for each in error.errors():
            parts: dict[str, Any] = {"approvals": Ballot, "tools": ToolScript, "moves": Move, "reports": Report}
            parts |= {"replies": Reply, "signals": Signal, "expect": Expect}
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
