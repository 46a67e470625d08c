"""`@tool`: a function that a model or a stage may ask to run. Its signature alone describes its arguments."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, update_wrapper
from keyword import iskeyword
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    get_args,
    get_type_hints,
    overload,
)

from stepward.definition.graph import HANDOFF_PREFIX, Effect, ToolInfo
from stepward.errors import DefinitionError
from stepward.ledger import sha256
from stepward.values.detokenise import Detokenise as Detokenise

if TYPE_CHECKING:
    from stepward.shapes import Checker

MAX_TIMEOUT = 890
#: What Bedrock and OpenAI both accept. None of it means anything in a grant's key, an IAM pattern or a state's name.
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

#: Whether the user's code is running under one of our handlers, rather than in a script or a unit test. In one of
#: our Lambdas it always is: on any thread, in any child process, and while a module is imported.
serving: ContextVar[bool] = ContextVar(
    "serving", default="AWS_LAMBDA_FUNCTION_NAME" in os.environ and "STEPWARD_SERVICE" in os.environ
)

#: The tool whose granted call is being made.
running: ContextVar[ToolInfo | None] = ContextVar("running", default=None)

P = ParamSpec("P")
T = TypeVar("T")


def idempotency_key(run_id: str, call_id: str) -> str:
    """What a tool is given for a call, and what an operator looks up if its outcome is unknown."""
    return sha256(f"{run_id} {call_id}")[:32]


@dataclass(frozen=True)
class ToolContext:
    """Given to the parameter that is annotated with it. A model can neither see nor set it."""

    #: The same on every attempt of one call. Pass it to the service that the tool calls.
    idempotency_key: str = ""
    run_id: str = ""
    call_id: str = ""
    principal: str = ""
    #: The run's state, read-only.
    state: Any = field(default_factory=dict)
    #: Empty for a run that has none.
    tenant: str = ""
    #: Those that `JwtAuth(claims=)` names, as the token that started the run had them.
    claims: Any = field(default_factory=dict)


@dataclass(frozen=True)
class Signature:
    """A tool's parameters, with their annotations resolved."""

    arguments: tuple[inspect.Parameter, ...]
    #: The name of the `ToolContext` parameter.
    context: str | None
    positional: tuple[str, ...]


@dataclass(frozen=True)
class Prepared:
    """A call whose arguments are valid. `digest` is that of the arguments with their vault tokens in place."""

    digest: str
    _tool: "Tool[..., Any]"
    values: Mapping[str, Any] = field(repr=False)

    def call(self, ctx: ToolContext) -> Any:
        signature = self._tool.signature
        values = {**self.values, signature.context: ctx} if signature.context else dict(self.values)
        before = running.set(self._tool.info)
        try:
            return awaited(self._tool.function(*[values.pop(name) for name in signature.positional], **values))
        finally:
            running.reset(before)


class Tool(Generic[P, T]):
    """A function that `@tool` has decorated. Calling it, as a unit test does, calls the function unvalidated.

    During a run, only a `read` tool that needs no approval can be called that way.
    """

    def __init__(self, function: Callable[P, T], info: ToolInfo) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.info = info

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if serving.get() and self.info.is_guarded:
            raise DefinitionError(f"{self.info.name} was called directly, which would get round policy")
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.info.name}>"

    @cached_property
    def signature(self) -> Signature:
        """Read on first use, when the types that are defined below the function exist too."""
        arguments, contexts, positional = [], [], []
        for each in inspect.signature(self.function).parameters.values():
            annotation = self._annotation(each)
            if ToolContext in (annotation, *get_args(annotation)):
                contexts.append(each.name)
            elif each.name == "ctx":
                raise DefinitionError(f"tool {self.info.name}: annotate `ctx` as ToolContext, or give it another name")
            else:
                arguments.append(each.replace(annotation=annotation))
            if each.kind is each.POSITIONAL_ONLY:
                positional.append(each.name)
        if len(contexts) > 1:
            raise DefinitionError(f"tool {self.info.name}: only one parameter can be a ToolContext")
        return Signature(tuple(arguments), contexts[0] if contexts else None, tuple(positional))

    def prepare(self, raw_args: Any, reveal: Callable[[str], str]) -> Prepared:
        """Validate against the real signature. `reveal` gives the value of each token in a `Detokenise` position.

        Raises:
            InvalidValue: The arguments, or a revealed value, do not fit. What `reveal` raises passes through.
        """
        checked = self._checker.arguments(raw_args)
        values = self._checker.revealed(raw_args, checked, reveal) if checked.tokens else checked.values
        return Prepared(checked.digest, self, values)

    @cached_property
    def _checker(self) -> "Checker":
        from stepward.shapes import Checker
        from stepward.shapes.signatures import arguments_schema

        return Checker(arguments_schema(self.signature.arguments))

    def _annotation(self, parameter: inspect.Parameter) -> Any:
        where = f"tool {self.info.name}, parameter {parameter.name!r}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DefinitionError(f"{where}: a tool cannot take *args or **kwargs; name each parameter")
        if parameter.annotation is parameter.empty:
            if parameter.name == "ctx":
                return ToolContext
            raise DefinitionError(f"{where}: give it a type, such as `{parameter.name}: str`")
        # One at a time, so that the error names the parameter, and the return type need not be importable.
        holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
        names = getattr(inspect.unwrap(self.function), "__globals__", {})
        try:
            return get_type_hints(holder, names, {}, include_extras=True)["it"]
        except Exception as error:
            raise DefinitionError(
                f"{where}: {error}. Define or import its type at the top level of the file, outside `if TYPE_CHECKING`"
            ) from None


@overload
def tool(function: Callable[P, T], /) -> Tool[P, T]: ...
@overload
def tool(
    *,
    name: str | None = ...,
    effect: Effect = ...,
    timeout: int = ...,
    risk: str = ...,
    requires_approval: bool = ...,
    undo: str | None = ...,
) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool in `functions/tools/`. It gets its own Lambda and its own role.

    Args:
        name: What models, stages and policy call it, such as "get-order". By default, the function's name.
        effect: What may follow a crash. "read" and "idempotent" run again; "once", the default, never does.
        timeout: Whole seconds, 30 by default.
        risk: A label for rules to read, "low" by default.
        requires_approval: Whether a person must approve each call.
        undo: The tool that reverses a call, for `self.undo()`. It gets the call's arguments and result by name.

    Example:
        @tool(effect="read", timeout=10)
        def find_order(order_id: str) -> Order:
            '''Look up an order.'''
    """

    def declare(function: Any) -> Tool[..., Any]:
        return Tool(function, _info(function, options))

    return declare if function is None else declare(function)


def as_written(name: str) -> str:
    """How a stage's body names a tool."""
    return f"self.tools.{name}" if name.isidentifier() and not iskeyword(name) else f'self.tools["{name}"]'


def misnamed(function: str) -> str | None:
    """The fix, if a function's own name cannot be its tool's."""
    if not TOOL_NAME.fullmatch(function):
        return "a name is at most 64 ASCII letters, digits and underscores; rename it, or give it a `name=`"
    if function.startswith(HANDOFF_PREFIX):
        return f"names that start with {HANDOFF_PREFIX!r} are those of handoffs; to use it, say `name={function!r}`"
    return None


def _name(function: Any, given: str | None) -> str:
    if not callable(function) or isinstance(function, type | Tool) or not hasattr(function, "__name__"):
        raise DefinitionError('@tool goes on a function, once, and takes its options by keyword: @tool(effect="read")')
    name: str = function.__name__
    if given is None and (fix := misnamed(name)):
        raise DefinitionError(f"tool {name}: {fix}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"tool {name}: a tool cannot yield; return a list")
    return name


#: For each option of `@tool`: a test of its value, and what it takes. The compiler reads the source with these too.
TOOL_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (
        lambda value: value is None or (type(value) is str and bool(TOOL_NAME.fullmatch(value))),
        "at most 64 ASCII letters, digits, underscores and hyphens, in quotes",
    ),
    "effect": (lambda value: value in get_args(Effect), '"read", "idempotent" or "once"'),
    "timeout": (lambda value: type(value) is int and 1 <= value <= MAX_TIMEOUT, f"whole seconds, 1 to {MAX_TIMEOUT}"),
    "risk": (lambda value: type(value) is str and bool(value.strip()), 'a label, such as "high"'),
    "requires_approval": (lambda value: type(value) is bool, "True or False"),
    "undo": (lambda value: value is None or (type(value) is str and bool(value)), "a tool's name, in quotes"),
}


def _info(function: Any, options: dict[str, Any]) -> ToolInfo:
    name = _name(function, options.get("name"))
    for option, value in options.items():
        if option not in TOOL_OPTIONS:
            raise DefinitionError(
                f"tool {name}: there is no option {option!r}; the options are {', '.join(TOOL_OPTIONS)}"
            )
        fits, expected = TOOL_OPTIONS[option]
        if not fits(value):
            raise DefinitionError(f"tool {name}: {option} must be {expected}, not {value!r}")
    return ToolInfo(**{**options, "name": options.get("name") or name})


def awaited(result: Any) -> Any:
    """What a tool or a hook returned, run to its end if the function was async."""
    if not inspect.isawaitable(result):
        return result
    import asyncio

    async def wait() -> Any:
        return await result

    return asyncio.run(wait())
