"""What authors write workflows with. These classes only hold declarations: the compiler reads them from the source."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, overload
from uuid import UUID

from stepward.definition.graph import DAY
from stepward.values.vaulted import Vaulted as Vaulted

if TYPE_CHECKING:
    from stepward.kinds.code.replay import Visit
    from stepward.slots import Extraction, Turn

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that one stage may spend in a run, over all its visits. Going past it takes `on_budget`."""

    tokens: int | None = None
    tool_calls: int | None = None


@dataclass(frozen=True)
class Transition:
    """What a stage body returns. Build one with the class methods, so that `stepward check` can read it."""

    kind: Literal["to", "completed", "rejected", "failed", "pop"]
    value: Any = None
    update: Mapping[str, Any] = field(default_factory=dict)
    clear: Sequence[str] = ()

    @classmethod
    def to(cls, stage: str, *, update: Mapping[str, Any] | None = None, clear: Sequence[str] = ()) -> "Transition":
        """Go to a stage, setting the state fields in `update` and removing the fields or slots in `clear`."""
        return cls("to", stage, update or {}, (clear,) if isinstance(clear, str) else clear)

    @classmethod
    def complete(cls, result: Any = None) -> "Transition":
        """End the run as `completed`."""
        return cls("completed", result)

    @classmethod
    def reject(cls, reason: str) -> "Transition":
        """End the run as `rejected`: the answer is no."""
        return cls("rejected", reason)

    @classmethod
    def fail(cls, reason: str) -> "Transition":
        """End the run as `failed`: something went wrong, and an operator may resume it."""
        return cls("failed", reason)

    @classmethod
    def pop(cls, message: Any = None) -> "Transition":
        """Say `message`, and return from a digression to the stage that it left."""
        return cls("pop", message)


@dataclass(frozen=True, kw_only=True, eq=False)
class StageOptions:
    """What every kind of stage accepts. Each `on_*` names the stage that its fallback edge leads to."""

    initial: bool = False
    description: str = ""
    requires: Sequence[str] = ()
    max_visits: int = 10
    on_max_turns: str | None = None
    on_budget: str | None = None
    on_timeout: str | None = None
    on_error: str | None = None
    on_policy_rejected: str | None = None
    on_approval_denied: str | None = None
    on_violation: str | None = None
    on_guard_failed: str | None = None
    #: False runs its loop in the Standard machine. On the first stage of a workflow with no class: all its stages'.
    express: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class _WorkOptions(StageOptions):
    tools: Sequence[str] = ()
    model: str = "model"
    max_turns: int = 25
    budget: Budget | None = None
    timeout: int | timedelta = DAY
    #: How long the model's answer may be given again, to the same caller, for the same request.
    cache_for: int | timedelta | None = None


class _Chainable:
    def __rshift__(self, other: "Agent | Parallel | ForEach | Chain") -> "Chain":
        if not isinstance(other, _Chainable):
            return NotImplemented
        sides: tuple[Any, ...] = (self, other)
        return Chain(tuple(link for side in sides for link in getattr(side, "links", (side,))))


@dataclass(frozen=True, eq=False)
class Chain(_Chainable):
    """`triage >> billing`: a workflow in which each answer leads to the next stage."""

    links: tuple["Agent | Parallel | ForEach", ...]


@dataclass(frozen=True, eq=False)
class Agent(_WorkOptions, _Chainable):
    """A stage in which a model calls tools until it answers. On its own, a workflow of one stage.

    Example:
        assistant = Agent(instructions="Help with orders.", tools=["find_order"])
    """

    instructions: str
    _: KW_ONLY
    then: str | None = None
    handoffs: Sequence[str] = ()
    output: Any = None
    save_as: str | None = None
    max_history: int | None = None
    chat: bool = False
    detectors: Sequence[Any] | None = None
    #: Tools that finish the job. Only the success of one ends the stage, and its result is the answer.
    until: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Parallel(StageOptions, _Chainable):
    """A stage that runs agents side by side. `reduce` gets their answers as a list, in declared order."""

    branches: Sequence[Agent]
    _: KW_ONLY
    save_as: str | None = None
    reduce: Callable[[list[Any]], Any] | None = None
    then: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ForEach(StageOptions, _Chainable):
    """A stage that runs an agent on each item of a state field, given as its message. The answers join in order.

    Example:
        match_lines = ForEach(items="invoice.lines", agent=matcher, save_as="matches", then="reserve")
    """

    items: str
    agent: Agent
    concurrency: int = 8
    save_as: str | None = None
    reduce: Callable[[list[Any]], Any] | None = None
    then: str | None = None

    @property
    def branches(self) -> Sequence[Agent]:
        return (self.agent,)


@dataclass(frozen=True, kw_only=True, eq=False)
class stage(_WorkOptions):
    """Makes an async method of a `Workflow` a stage. Its body is replayed, so it must have no side effects.

    Example:
        @stage(tools=["check_code"])
        async def verify(self):
            if await self.tools.check_code(code=await self.ask("What is the code?")):
                return Transition.to("pay")
            return Transition.reject("wrong code")
    """

    #: A pydantic model. The body runs once the user has given all that it requires.
    collect: Any = None
    #: By slot name: what to ask.
    questions: Mapping[str, str] | None = None
    #: Replacements for the sentences in `stepward.slots.wording.TEMPLATES`.
    templates: Mapping[str, str] | None = None
    #: Have the model phrase each question. Text says in what tone.
    phrasing: bool | str = False
    #: Reads a message in place of `stepward.slots.local_extractor`. None leaves that message to the model.
    extractor: "Callable[[Turn], Extraction | None] | None" = None
    digressions: Sequence[str] = ()
    allow_slot_overrides: bool = False
    on_refusal: str | None = None
    on_breach: str | None = None

    def __call__(self, body: Callable[[Any], Awaitable[Transition]]) -> "CodeStage":
        return CodeStage(self, body)


@dataclass(frozen=True, eq=False)
class CodeStage:
    """A method that `@stage` has decorated."""

    options: stage
    body: Callable[[Any], Awaitable[Transition]]


class Workflow:
    """Subclass it and declare stages. The workflow is deployed under its class name, in snake case.

    `on_cancel = "clean_up"` names the stage that a cancelled run goes through. Any fallback that is set in that way,
    such as `on_error`, is the default of each stage.
    """

    #: Claims that must hold before the workflow compiles, such as "verify:pay -> [issue_refund]".
    proofs: ClassVar[Sequence[str]] = ()
    #: A pydantic model that the state must fit.
    State: ClassVar[Any] = None
    #: The personal data to tokenise. None means the default set.
    detectors: ClassVar[Sequence[Any] | None] = None
    #: False runs every stage's loop in the Standard machine, at four transitions a turn. A stage may be so named.
    express: ClassVar[Any]
    #: How slots read 03/04/2026 and 1.200, such as "en-GB". With None, the user is asked.
    locale: ClassVar[str | None] = None

    def __init__(self, visit: "Visit") -> None:
        self._visit = visit

    @property
    def state(self) -> Any:
        """The run's state, deeply frozen. Read it as `self.state["x"]` or `self.state.x`."""
        return self._visit.state

    @property
    def slots(self) -> Any:
        """What the run's collecting stages have gathered, typed and frozen. A `Vaulted` slot is its token."""
        return self._visit.slots

    @property
    def message(self) -> str:
        """The user's latest message."""
        return self._visit.message

    @property
    def tools(self) -> Any:
        """`await self.tools.name(**args)` passes policy, then gives frozen JSON data or raises `ToolError`."""
        return self._visit.tools

    @property
    def files(self) -> Any:
        """The run's PDFs and images, oldest first. Each has a `name`, `media_type`, `size` and `sha256`."""
        return vars(self).get("files", self._visit.files)

    @files.setter
    def files(self, value: Any) -> None:
        vars(self)["files"] = value  # a workflow may have a use of its own for the name

    @overload
    async def generate(self, prompt: str, *, files: Sequence[Any] = ()) -> str: ...
    @overload
    async def generate(self, prompt: str, *, output: type[T], files: Sequence[Any] = ()) -> T: ...
    async def generate(self, prompt: str, *, output: Any = None, files: Sequence[Any] = ()) -> Any:
        """Ask the stage's model for text or an instance of `output`. It sees only `prompt` and `files`."""
        return await self._visit.generate(prompt, output, files)

    @overload
    async def wait_for(self, name: str, *, timeout: float | timedelta | None = None) -> Any: ...
    @overload
    async def wait_for(self, name: str, shape: type[T], *, timeout: float | timedelta | None = None) -> T: ...
    async def wait_for(self, name: str, shape: Any = None, *, timeout: float | timedelta | None = None) -> Any:
        """Wait for a signal, and give its data as a `shape`. After `timeout`, or the stage's, take `on_timeout`."""
        return await self._visit.wait_for(name, shape, timeout)

    async def undo(self) -> Any:
        """Reverse the run's effects, newest first, up to one that has no undo. Gives `.undone` and `.in_place`."""
        return await self._visit.undo()

    async def ask(self, question: str, *, sensitive: bool = False) -> str:
        """Wait for the user's reply. A sensitive reply is stored, and returned, as one vault token."""
        return await self._visit.ask(question, sensitive)

    async def sleep(self, duration: float | timedelta) -> None:
        """Wait, for seconds or a timedelta, without using compute."""
        await self._visit.sleep(duration)

    def say(self, text: str) -> None:
        """Send the user a message, once however often the body is replayed."""
        self._visit.say(text)

    def now(self) -> datetime:
        """The time in UTC, the same on every replay."""
        return self._visit.now()

    def uuid(self) -> UUID:
        """A random id, the same on every replay."""
        return self._visit.uuid()
