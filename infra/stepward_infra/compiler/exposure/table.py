"""The exposure of each tool, as rows for a person to read."""

from collections.abc import Iterator, Sequence

from stepward.definition.graph import DAY
from stepward.values.visible import one_line
from stepward_infra.compiler.exposure.arguments import Argument, Tie
from stepward_infra.compiler.exposure.bounds import Ceiling, Most
from stepward_infra.compiler.exposure.tools import Approval, Exposure

_UNITS = {"day": DAY, "hour": 3600, "minute": 60}
_SCOPES = {each: f"for each {each}" for each in ("run", "principal", "tenant")} | {
    "deployment": "for the whole deployment"
}
_FOOTNOTE = "Runs that are pinned to an earlier deploy keep that deploy's policy, and are not counted here."

#: A heading, and its lines.
Row = tuple[str, list[str]]


def to_table(exposures: Sequence[Exposure]) -> str:
    return "\n\n".join([*map(_block, exposures), _FOOTNOTE]) if exposures else "No tool has effects."


def _block(exposure: Exposure) -> str:
    rows = [(one_line(heading), lines) for heading, lines in rows_of(exposure)]
    width = max(len(heading) for heading, _ in rows)
    cells = [("" if at else heading, line) for heading, lines in rows for at, line in enumerate(lines)]
    title = f"{exposure['workflow']}: {exposure['tool']} ({exposure['effect']})"
    return "\n".join([title, *(f"  {heading:<{width}}  {one_line(line)}" for heading, line in cells)])


def rows_of(exposure: Exposure) -> Iterator[Row]:
    callers = (f"{'a model' if each['by'] == 'model' else 'code'} in {each['stage']}" for each in exposure["callers"])
    rules = ", ".join(exposure["rules"])
    yield "called by", [", ".join(callers)]
    yield "gates", exposure["gates"] or ["none"]
    yield "invariants", [", ".join(exposure["invariants"]) or "none"]
    yield "approval", list(map(_approval, exposure["approvals"])) or ["none is declared"]
    yield "rules", [f"{rules} (code, so nothing is claimed for it)" if rules else "none"]
    yield "arguments", list(map(_argument, exposure["arguments"])) or ["none"]
    for each in exposure["most"]:
        yield f"sum of {each['of']}" if each["of"] else "calls", list(_most(each))
    spelt = "{invariant}: the caller may spell {argument} freely, and each spelling is a new key"
    yield "FREE KEY", [spelt.format_map(each) for each in exposure["free_keys"]]


def _approval(approval: Approval) -> str:
    who = _count(approval["approvers"], "approver") + (f" of group {approval['group']}" if approval["group"] else "")
    if approval["on_breach_of"] is None:
        return f"each call: {who}; an interrupt, such as a rule's, replaces these terms"
    own = ", and the run's owner may approve" if approval["self_approval"] else ""
    return f"a breach of {approval['on_breach_of']}: {who}{own}"


def _argument(argument: Argument) -> str:
    return "; ".join([f"{argument['name']}: {'free' if argument['free'] else 'tied'}", *map(_tie, argument["ties"])])


def _tie(tie: Tie) -> str:
    result = f"{tie['evidence']}'s {tie['path'] or 'result'}"
    what = {
        "equal": f"equal to {result}",
        "same": f"as passed by {tie['evidence']}",
        "at_most": f"capped by {result}, which is no bound",
    }
    return f"{what[tie['how']]}{', unless a person approves' if tie['asks'] else ''} ({tie['invariant']})"


def _most(most: Most) -> Iterator[str]:
    run, window = most["in_a_run"], most["in_a_window"]
    yield f"in a run: {run if isinstance(run, str) else run['most'] + ' ' + _source(run)}"
    for each in [window] if isinstance(window, str) else map(_ceiling, window):
        yield f"in a window: {each}"
    for other in most["other_ceilings"]:
        yield f"{'a person must approve beyond' if other['asks'] else 'no total, only'} {_ceiling(other)}"
    if most["may_be_negative"]:
        yield "it may be negative, and nothing bounds that"


def _ceiling(ceiling: Ceiling) -> str:
    per, within = ceiling["per"], ceiling["within"]
    scope = _SCOPES[per] if isinstance(per, str) else f"for each {' and '.join(per)}"
    return f"{ceiling['most']} {scope}{f' in {_duration(within)}' if within else ', ever'} {_source(ceiling)}"


def _source(ceiling: Ceiling) -> str:
    notes = [ceiling["invariant"]]
    notes += [f"at {ceiling['each_call']} a call"] if ceiling["each_call"] else []
    notes += [f"shared with {' and '.join(ceiling['shared_with'])}"] if ceiling["shared_with"] else []
    return f"({', '.join(notes)})"


def _duration(seconds: float) -> str:
    unit = next((unit for unit, length in _UNITS.items() if seconds % length == 0), "second")
    return _count(seconds / _UNITS.get(unit, 1), unit)


def _count(number: float, noun: str) -> str:
    return f"{number:.15g} {noun}{'' if number == 1 else 's'}"
