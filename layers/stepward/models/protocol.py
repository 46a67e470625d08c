"""What a model adapter is given and returns. Any object with a `complete` method is a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Literal, Protocol, TypeGuard, runtime_checkable


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """`args` is whatever the model sent: an object, JSON text or None. Ids in a response are replaced by ours."""

    name: str
    args: Any = None
    id: str = ""


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class Attachment:
    """A PDF or an image. `name` is a user's text, and `data` has been checked against `sha256`."""

    name: str
    media_type: str
    sha256: str
    data: bytes = field(repr=False)

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")


@dataclass(frozen=True)
class Message:
    """A "tool" message follows each assistant message that has calls, with one result for each, in order."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    #: The `extra` of the response that this message came from.
    extra: Any = None
    #: Only a user's message has any, and its text then ends with their names.
    files: tuple[Attachment, ...] = field(default=(), repr=False)  # stored signatures are bound to the repr


@dataclass(frozen=True)
class ModelRequest:
    """`messages` starts with a user message and never ends with an assistant's. Neighbours may share a role."""

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSchema, ...] = ()
    #: The JSON Schema that the answer's text must fit. `system` already asks for it.
    output_schema: dict[str, Any] | None = None
    run_id: str = ""
    #: The stage, or "stage.branch" inside a `Parallel`.
    stage: str = ""
    #: How many responses the run, and this stage or item, have recorded so far. A retry has the same numbers.
    turn: int = 0
    stage_turn: int = 0

    @property
    def files(self) -> tuple[Attachment, ...]:
        return tuple(file for message in self.messages for file in message.files)


@dataclass(frozen=True)
class Usage:
    """`input` includes tokens read from, or written to, the provider's prompt cache."""

    input: int = 0
    output: int = 0


@dataclass(frozen=True)
class ModelResponse:
    """`stop` is "end" for a whole reply, "cut" if a token limit ended it, "malformed" if it is worth asking again.

    Calls run only on "end". For anything else, such as a content filter, raise `ModelError`.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Literal["end", "cut", "malformed"] = "end"
    usage: Usage = Usage()
    #: JSON data that the adapter needs back unchanged in later requests, such as signed reasoning.
    extra: Any = None
    #: For the ledger only: no user, slot or later request sees it.
    reasoning: str = ""
    #: Set by a model that stands for several: the name of the one that answered.
    answered_by: str = ""


@runtime_checkable
class Model(Protocol):
    def complete(self, request: ModelRequest) -> ModelResponse:
        """Make one attempt. Raise `ModelUnavailable` to be asked again later, or `ModelError` to give up."""
        ...


def is_model(value: object) -> TypeGuard[Model]:
    """Not by `isinstance`: on Python 3.11, testing a type alias against a protocol breaks the CDK's own type checks."""
    return not isinstance(value, type | ModuleType) and callable(getattr(value, "complete", None))


def models_in(names: Mapping[str, Any]) -> dict[str, Model]:
    """The models among a module's names."""
    return {name: each for name, each in names.items() if is_model(each)}
