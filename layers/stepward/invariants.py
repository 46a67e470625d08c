"""Invariants: what must hold of every call of some tools, declared as variables of `functions/policy.py`."""

import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from copy import copy
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from stepward.errors import DefinitionError, InvalidValue
from stepward.rules import Decision, in_seconds
from stepward.shapes.exact import exact

#: While the compiler imports a project: every invariant that is made, whether or not a variable holds it.
MADE: ContextVar[list["Invariant"] | None] = ContextVar("MADE", default=None)

NAME_CHARS = 100
SCOPES = ("run", "principal", "tenant", "deployment")

_LONGEST = timedelta(days=36_500)
_ANYTHING: Any = object()


class Invariant:
    """What `After`, `OncePer` and `Limit` share."""

    #: The tools that it binds.
    tools: tuple[str, ...]
    #: Seconds.
    within: float | None
    otherwise: Decision | None
    #: Empty until `named_in` gives it its variable's.
    name: str
    #: The file and line that made it.
    written_at: tuple[str, int]

    def __new__(cls, *_args: Any, **_options: Any) -> Any:
        made, caller = super().__new__(cls), sys._getframe(1)
        made.written_at = caller.f_code.co_filename, caller.f_lineno
        return made

    def __init__(self, tools: Any, within: Any, otherwise: Decision | None, name: str | None) -> None:
        self.tools, self.within = self._names("tools", tools), self._seconds(within)
        if otherwise is not None and getattr(otherwise, "kind", None) not in ("interrupt", "reject"):
            raise self._wrong("otherwise", "Decision.interrupt(...) or Decision.reject(...)")
        if name is not None and not (isinstance(name, str) and name.isidentifier() and len(name) <= NAME_CHARS):
            raise self._wrong("name", f"what a variable could be called, in up to {NAME_CHARS} characters")
        self.otherwise, self.name = otherwise, name or ""
        if (made := MADE.get()) is not None:
            made.append(self)

    @property
    def asks(self) -> bool:
        """Whether a person may let a breach through."""
        return self.otherwise is not None and self.otherwise.kind == "interrupt"

    def _wrong(self, option: str, expected: str) -> DefinitionError:
        return DefinitionError(f"{type(self).__name__}: {option} must be {expected}")

    def _names(self, option: str, names: Any, *, at_least: int = 1) -> tuple[str, ...]:
        names = [names] if isinstance(names, str) else names
        is_list = isinstance(names, list | tuple) and len(names) >= at_least
        if not (is_list and all(isinstance(name, str) and name for name in names)):
            raise self._wrong(option, 'a list of names, such as ["order_id"]')
        return tuple(dict.fromkeys(names))

    def _pairs(self, option: str, pairs: Any) -> dict[str, str]:
        pairs = {} if pairs is None else pairs
        if not (isinstance(pairs, Mapping) and all(isinstance(each, str) for each in (*pairs, *pairs.values()))):
            raise self._wrong(option, 'a mapping of names, such as {"amount": "total"}')
        return dict(pairs)

    def _seconds(self, within: Any) -> float | None:
        seconds = None if within is None else in_seconds(within)
        if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds <= _LONGEST.total_seconds()):
            raise self._wrong("within", "a timedelta or a number of seconds, above zero and at most 100 years")
        return None if seconds is None else float(seconds)


class After(Invariant):
    """The tools may be called only on the evidence of an earlier call, in the same run.

    Args:
        evidence: The tool whose latest finished call, among those with the `same` arguments, is the evidence.
        same: Arguments that both calls must share; or, where the names differ, this call's mapped to the evidence's.
        returned: The evidence's whole result, or a mapping from paths in it to their values.
        equal: From an argument to the path in the result that it must equal.
        at_most: From an argument to the path in the result that its sum, over calls on one evidence, may not pass.
        within: How old the evidence may be when the call is first judged.
        uses: How many calls may rest on one piece of evidence.
        otherwise: `Decision.interrupt(...)`, to ask a person about a breach instead of rejecting the call.

    Example:
        as_ordered = After("find_order", tools=["issue_refund"], same=["order_id"], at_most={"amount": "refundable"})
    """

    def __init__(
        self,
        evidence: str,
        *,
        tools: Sequence[str],
        same: Sequence[str] | Mapping[str, str] = (),
        returned: Any = _ANYTHING,
        equal: Mapping[str, str] | None = None,
        at_most: Mapping[str, str] | None = None,
        within: float | timedelta | None = None,
        uses: int | None = None,
        otherwise: Decision | None = None,
        name: str | None = None,
    ) -> None:
        if not (isinstance(evidence, str) and evidence):
            raise self._wrong("its first argument", "the name of one tool")
        if uses is not None and not (type(uses) is int and uses > 0):
            raise self._wrong("uses", "a whole number, 1 or more")
        shared = same if isinstance(same, Mapping) else {each: each for each in self._names("same", same, at_least=0)}
        self.evidence, self.uses, self.same = evidence, uses, self._pairs("same", shared)
        self.equal, self.at_most = self._pairs("equal", equal), self._pairs("at_most", at_most)
        if len(set(self.same.values())) < len(self.same):
            raise self._wrong("same", "a mapping that names each argument of the evidence once")
        #: By path. The whole result's is "".
        self.returned = {} if returned is _ANYTHING else self._results(returned)
        super().__init__(tools, within, otherwise, name)

    @property
    def paths(self) -> list[str]:
        """All that it reads of the evidence's result."""
        return sorted({*self.returned, *self.equal.values(), *self.at_most.values()})

    def _results(self, returned: Any) -> dict[str, Any]:
        by_path = returned if isinstance(returned, Mapping) else {"": returned}
        try:
            values = {path: exact(value) for path, value in by_path.items()}
        except InvalidValue as error:
            raise self._wrong("returned", f"something that a tool can return, but {error}") from None
        if not values or not all(isinstance(path, str) and value is not None for path, value in values.items()):
            raise self._wrong("returned", "a value, or a mapping of paths to values; and None passes no check")
        return values


class Tally(Invariant):
    """An invariant that counts across runs, and so needs a reservation before each call."""

    most: Decimal
    #: By tool: the argument that is summed, or None where each call counts as one.
    of: Mapping[str, str | None]
    #: One of `SCOPES`, or the arguments that make a key.
    per: str | tuple[str, ...]


class OncePer(Tally):
    """One call for each value of the key, across all runs, forks and deploys. Each tenant has its own keys.

    Args:
        key: The arguments that together identify what may happen once.
        within: How long a key is held. By default, for ever.
        name: What its keys are stored under, if not the variable's name.

    Example:
        one_payment = OncePer(["vendor", "invoice"], tools=["pay_invoice"])
    """

    def __init__(
        self,
        key: Sequence[str],
        *,
        tools: Sequence[str],
        within: float | timedelta | None = None,
        otherwise: Decision | None = None,
        name: str | None = None,
    ) -> None:
        self.most, self.per = Decimal(1), self._names("its key", key)
        super().__init__(tools, within, otherwise, name)
        self.of = dict.fromkeys(self.tools)


class Limit(Tally):
    """A ceiling on the sum of an argument, or on the number of calls, in any window of time.

    Args:
        of: From each tool to the argument to sum; or a list of tools, whose calls are counted.
        per: "run" (with its forks), "principal", "tenant", "deployment", or the arguments that make a key. Only
            "deployment" is one sum for all tenants.
        within: The window. By default there is none, and calls count for ever.
        name: What its sums are stored under, if not the variable's name.

    Example:
        daily = Limit(2_000, of={"issue_refund": "amount"}, per="principal", within=timedelta(days=1))
    """

    def __init__(
        self,
        most: int | float | Decimal,
        *,
        of: Mapping[str, str] | Sequence[str],
        per: Literal["run", "principal", "tenant", "deployment"] | Sequence[str] = "run",
        within: float | timedelta | None = None,
        otherwise: Decision | None = None,
        name: str | None = None,
    ) -> None:
        ceiling = exact(most) if isinstance(most, int | float | Decimal) else None
        if not isinstance(ceiling, Decimal) or ceiling < 0:
            raise self._wrong("its first argument", "a number, 0 or more")
        if isinstance(per, str) and per not in SCOPES:
            scopes = ", ".join(f'"{each}"' for each in SCOPES)
            raise self._wrong("per", f'{scopes}, or a list of arguments, such as ["{per}"]')
        self.most, self.per = ceiling, per if isinstance(per, str) else self._names("per", per)
        self.of = self._pairs("of", of) if isinstance(of, Mapping) and of else dict.fromkeys(self._names("of", of))
        super().__init__(list(self.of), within, otherwise, name)


def named_in(variables: Mapping[str, Any]) -> list[Invariant]:
    """The invariants among a module's variables, each with a name. One that has two takes the first."""
    found: dict[Invariant, Invariant] = {}
    for variable, value in variables.items():
        if isinstance(value, Invariant) and value not in found:
            found[value] = named = copy(value)
            named.name = value.name or variable
    return list(found.values())
