"""Policy rules: plain functions that judge each call before it can run."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, overload

from stepward import limits
from stepward.definition.graph import DAY
from stepward.errors import DefinitionError
from stepward.values.hints import did_you_mean

MAX_WAIT = 360 * DAY  # an execution lasts a year at most


@dataclass(frozen=True)
class Decision:
    """A rule's verdict. A rejection beats all others. Every interrupt and confirmation must be satisfied."""

    kind: Literal["allow", "reject", "interrupt", "confirm"]
    reason: str = ""
    approvers: int = 1
    group: str | None = None
    timeout: float = DAY
    editable: tuple[str, ...] = ()
    self_approval: bool = False
    remind_after: float | None = None
    escalate_after: float | None = None
    escalate_to: str | None = None

    @classmethod
    def allow(cls) -> "Decision":
        """No objection. It overrides neither another rule nor `requires_approval`."""
        return cls("allow")

    @classmethod
    def reject(cls, reason: str) -> "Decision":
        """Stop the call, and the rest of its batch."""
        return cls("reject", str(reason))

    @classmethod
    def confirm(cls, question: str) -> "Decision":
        """Hold the call until the run's owner answers this question with a plain yes."""
        if not (isinstance(question, str) and question.strip() and len(question) <= limits.QUESTION_CHARS):
            raise DefinitionError(f"Decision.confirm: the question must be 1 to {limits.QUESTION_CHARS} characters")
        return cls("confirm", question)

    @classmethod
    def interrupt(
        cls,
        reason: str,
        approvers: int = 1,
        group: str | None = None,
        timeout: float | timedelta = DAY,
        editable: Sequence[str] = (),
        self_approval: bool = False,
        *,
        remind_after: float | timedelta | None = None,
        escalate_after: float | timedelta | None = None,
        escalate_to: str | None = None,
    ) -> "Decision":
        """Hold the call until `approvers` people, of `group` if given, approve within `timeout` (seconds).

        Hooks hear of it again at `remind_after`. From `escalate_after`, the group `escalate_to` may vote too.
        """
        seconds = in_seconds(timeout)
        if type(approvers) is not int or approvers < 1:
            raise DefinitionError("Decision.interrupt: approvers must be a whole number, 1 or more")
        if not 0 < seconds <= MAX_WAIT:
            raise DefinitionError("Decision.interrupt: timeout must be above zero and at most 360 days")
        names = (editable,) if isinstance(editable, str) else tuple(editable)
        remind, escalate = (None if each is None else in_seconds(each) for each in (remind_after, escalate_after))
        for name, delay in (("remind_after", remind), ("escalate_after", escalate)):
            if delay is not None and not (type(delay) in (int, float) and 0 < delay < seconds):
                detail = f"must be above zero, and less than the timeout of {seconds:.0f} seconds"
                raise DefinitionError(f"Decision.interrupt: {name} {detail}")
        if (escalate, escalate_to) != (None, None) and not (escalate and type(escalate_to) is str and escalate_to):
            raise DefinitionError('Decision.interrupt: give escalate_after and escalate_to="group" together')
        terms = approvers, group, seconds, names, self_approval is True
        return cls("interrupt", str(reason), *terms, remind, escalate, escalate_to)


def in_seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


@dataclass(frozen=True)
class Call:
    """What a rule judges. `args` are validated; `batch` is this turn's calls of the same tool, itself included."""

    call_id: str
    name: str
    args: Mapping[str, Any]
    effect: str
    risk: str
    batch: Sequence["Call"] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class PastCall:
    """A call that has run. `result` is what its tool really returned, as JSON, or None if that is not known."""

    call_id: str
    name: str
    args: Mapping[str, Any]
    status: Literal["ok", "error", "unknown"]
    result: Any
    #: It was made before this run was forked.
    inherited: bool = False


@dataclass(frozen=True)
class RunInfo:
    """What a rule may know of the run."""

    run_id: str
    workflow: str
    stage: str
    principal: str
    state: Any
    _ran: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    #: The project's tools. With None, as in a rule's unit test, any name is taken.
    _tools: Collection[str] | None = field(default=None, repr=False)
    #: This turn's calls, of every tool.
    batch: Sequence[Call] = ()
    _calls: Mapping[str, Sequence[PastCall]] = field(default_factory=dict, repr=False)
    #: Empty for a run that has none.
    tenant: str = ""
    #: Those that `JwtAuth(claims=)` names, as the token that started the run had them.
    claims: Mapping[str, Any] = field(default_factory=dict)

    def calls(self, tool: str) -> Sequence[PastCall]:
        """The latest ten calls of a tool that the rule `reads`, oldest first."""
        if tool not in self._calls:
            raise DefinitionError(f"run.calls: add reads=[{tool!r}] to the rule")
        return self._calls[tool]

    def total(self, tool: str, argument: str) -> Decimal:
        """The sum of a numeric argument ("amount", "payment.amount") over earlier calls that ran, or may have."""
        ran = self._earlier(tool)
        if ran and argument not in ran["totals"]:
            raise DefinitionError(f"run.total: {tool} has no numeric argument {argument!r}")
        return Decimal(ran["totals"][argument] if ran else 0)

    def count(self, tool: str) -> int:
        """How many earlier calls of a tool ran, or may have."""
        return int(self._earlier(tool).get("count", 0))

    def _earlier(self, tool: str) -> Mapping[str, Any]:
        if self._tools is not None and tool not in self._tools:
            raise DefinitionError(f"there is no tool {tool!r}{did_you_mean(str(tool), self._tools)}")
        return self._ran.get(tool, {})


Judge = Callable[[Call, RunInfo], Any]


@dataclass(frozen=True)
class Rule:
    """A function that `@rule` has decorated. Calling it calls the function."""

    function: Judge
    tools: tuple[str, ...] | None
    reads: tuple[str, ...] = ()

    def __call__(self, call: Call, run: RunInfo) -> Any:
        return self.function(call, run)

    @property
    def name(self) -> str:
        return self.function.__name__


@overload
def rule(function: Judge, /) -> Rule: ...
@overload
def rule(*, tools: Sequence[str] | None = None, reads: Sequence[str] = ()) -> Callable[[Judge], Rule]: ...
def rule(function: Judge | None = None, /, *, tools: Sequence[str] | None = None, reads: Sequence[str] = ()) -> Any:
    """Declare a rule in `functions/policy.py`, for the named tools or for all. One that raises rejects the call.

    `reads` names the tools whose history it asks `run.calls` for.

    Example:
        @rule(tools=["issue_refund"])
        def large_refunds(call, run):
            if call.args["amount"] > 500:
                return Decision.interrupt("large refund", approvers=2)
    """
    if function is not None and not callable(function):
        raise DefinitionError('@rule takes its tools by keyword: @rule(tools=["name"])')
    names = None if tools is None else (tools,) if isinstance(tools, str) else tuple(tools)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise DefinitionError("@rule: name at least one tool, by string, or leave `tools` out to judge them all")
    read = (reads,) if isinstance(reads, str) else tuple(reads)
    if not all(isinstance(name, str) for name in read):
        raise DefinitionError('@rule: name each tool that it reads by string: reads=["name"]')

    def declare(function: Judge) -> Rule:
        if inspect.iscoroutinefunction(function):
            raise DefinitionError(f"rule {function.__name__}: a rule cannot be async; write it with `def`")
        return Rule(function, names, read)

    return declare(function) if function else declare
