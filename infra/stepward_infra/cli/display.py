"""What the commands print. Text from users, models and tools stays text: no markup, no escape codes."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from stepward.client import ApiError
from stepward.formats import Json, View
from stepward.values.visible import one_line, safe
from stepward_infra.cli.node_text import node_lines

if TYPE_CHECKING:
    from stepward_infra.timeline import Entry

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_COLOURS = {"completed": "green", "paused": "yellow", "running": "cyan", "failed": "red", "rejected": "red"}


def print_json(data: Any, *, indent: int | None = 2) -> None:
    print(json.dumps(data, indent=indent), flush=True)


def warn(text: object) -> None:
    print("\n".join(map(safe, str(text).split("\n"))), file=sys.stderr, flush=True)


def fail(error: object, code: int, as_json: bool = False, *, lines: bool = True) -> NoReturn:
    """Pass `lines=False` for a message from elsewhere: its line breaks are then shown as escapes."""
    outcome = error.outcome if isinstance(error, ApiError) else None
    if as_json:
        told = {"code": getattr(error, "code", "error"), "message": str(error)}
        print_json({"error": told | ({"outcome": outcome} if outcome else {})})
    warn(f"error: {error if lines else one_line(error)}")
    if outcome:
        warn(one_line(outcome["text"]))
        if "call" in outcome:
            warn(f"  {describe_call(outcome['call'])}")
        if "open_approval_id" in outcome:
            warn(one_line(f"  stepward approvals {outcome['open_approval_id']}"))
    raise typer.Exit(code)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """No cell is ever cut: where the terminal is too narrow for a line each, each row becomes a block."""
    from rich.cells import cell_len, set_cell_size

    cells = [[one_line(cell) for cell in row] for row in rows]
    if not cells and empty:
        return print(empty)
    widths = [max(map(cell_len, column)) for column in zip(columns, *cells, strict=True)]

    def shown(name: str, cell: str, width: int = 0) -> str:
        colour = _COLOURS.get(cell.partition(" ")[0]) if name == "status" else None
        return _styled(set_cell_size(cell, width) if width else cell, fg=colour)

    if sys.stdout.isatty() and sum(widths) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns:
        indent = max(map(len, columns[1:]))
        for first, *rest in cells:
            print(_styled(first, bold=True))
            for name, cell in zip(columns[1:], rest, strict=True):
                print(f"  {name:<{indent}}  {shown(name, cell)}")
        return None
    widths[-1] = 0
    print(_styled("  ".join(map(str.ljust, columns, widths)), bold=True))
    return print("\n".join("  ".join(map(shown, columns, row, widths)) for row in cells))


def _styled(text: str, *, fg: str | None = None, bold: bool | None = None) -> str:
    plain = (
        not (fg or bold) or not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    )
    return text if plain else typer.style(text, fg=fg, bold=bold)


def print_entry(entry: "Entry") -> None:
    where = one_line(f"{entry.seq:>4}  {str(entry.at)[11:23]}  {entry.stage!s:<14} {entry.kind:<10}")
    spoken = entry.kind in ("user", "assistant")
    print(where, safe(entry.text, width=0 if spoken else 300), flush=True)


def status_of(run: View) -> str:
    status = f"paused for {run['paused_for']}" if run["paused_for"] else str(run["status"])
    return f"{status} ({run['requested']} requested)" if run.get("requested") else status


def when(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def print_run(run: View, *, conversation: bool = True, hints: bool = True) -> None:
    """`hints` are the commands that would move it on."""
    status = _styled(one_line(status_of(run)), fg=_COLOURS.get(run["status"]))
    print(one_line(f"{run['run_id']}  {run['workflow']}  at {run['stage']}:"), status)
    if conversation:
        for line in _conversation(run)[-20:]:
            print(f"  {line}")
    for name, text in (
        ("tenant", run.get("tenant")),
        ("key", run.get("key")),
        ("files", _files(run.get("files", ()))),
        ("now", _doing(run)),
    ):
        if text:
            print(f"  {name}: {one_line(text)}")
    for name in ("state", "slots", "missing_slots", "result"):
        if run[name] not in (None, {}, []):
            print(f"  {name.replace('_', ' ')}: {safe(_text(run[name]), width=2000)}")
    if run["error"]:
        print(f"  error ({one_line(run['error']['code'])}): {safe(run['error']['message'])}")
    if "node" in run:
        print(*node_lines(run), sep="\n")
    for need, command in _needs(run):
        print(f"  {need}" + (f"\n    stepward {command}" if hints else ""))


def _conversation(run: View) -> list[str]:
    """Messages and tool results, in the order that they happened."""
    lines = [
        (r.get("messages_before", 0), f"{safe(r['name'], width=80)} {r['status']}: {safe(_text(r['data']), width=200)}")
        for r in run["tool_results"]
    ]
    for each in reversed(run.get("remarks", ())):
        lines.insert(each["results_before"], (each["messages_before"], f"assistant: {safe(each['content'])}"))
    for index, each in enumerate(run["messages"]):
        attached = one_line(f"[{_files(each['files'])}]") if each.get("files") else ""
        lines.append((index, f"{each['role']}: " + " ".join(filter(None, (safe(each["content"]), attached)))))
    return [line for _, line in sorted(lines, key=lambda each: each[0])]


def _files(files: Iterable[Json]) -> str:
    return ", ".join(f"{each['name']} ({each['size']:,} bytes)" for each in files)


def _doing(run: View) -> str:
    """What the run's status does not say of its activity."""
    now = run.get("activity") or {}
    until = f" until {when(now['until'])} UTC" if now.get("until") else ""
    parts = [
        now.get("cancelling") and "cleaning up after a cancel",
        now.get("undoing") and "undoing its effects",
        now.get("items") and f"{now['items']['done']} of {now['items']['count']} items done",
        now.get("doing") == "model" and "asking the model",
        now.get("doing") == "tools" and f"running {', '.join(now['tools'])}",
        now.get("doing") == "sleeping" and f"sleeping{until}",
        now.get("signal") and f"waiting{until}",
    ]
    return "; ".join(str(part) for part in parts if part)


def _needs(run: View) -> Iterator[tuple[str, str]]:
    """What the run waits for, each with the command that would move it on."""
    for approval in run["pending_approvals"]:
        yield describe_approval(approval), f"approve {approval['approval_id']}"
    for result in run["tool_results"]:
        if result["status"] == "unknown" and (key := result.get("idempotency_key", "")) is not None:
            command = f"resolve {run['run_id']} {result['call_id']} --happened   (or --not-happened)"
            need = f"find out whether {result['name']} {_text(result['args'])} happened"
            yield one_line(need + (f" (idempotency key {key})" if key else "")), command
    if asked := run.get("pending_confirmation"):
        yield f"it waits for its owner to confirm {describe_call(asked)}", f"send {run['run_id']} yes"
    elif run["paused_for"] == "reply":
        yield "it waits for the user's reply", f"send {run['run_id']} TEXT"
    elif run["paused_for"] == "signal":
        name = run["activity"]["signal"]
        yield one_line(f"it waits for the signal {name}"), one_line(f"signal {run['run_id']} {name} --data JSON")
    elif run["paused_for"] in ("breakpoint", "request"):
        yield "it waits to be resumed", f"resume {run['run_id']}"
    if run.get("requested") == "pause":
        yield "it will pause before its next step, even an approved call, unless resumed", f"resume {run['run_id']}"


def describe_approval(approval: View) -> str:
    votes = f"{approval['votes']} of {approval['required']} votes"
    notes = "".join(f" [{note}]" for note in cautions(approval))
    return one_line(f"approve {describe_call(approval)}? {approval['reason']}{notes} ({votes})")


def describe_call(approval: View) -> str:
    return one_line(f"{approval['name']} {_text(approval['args'])}")


def cautions(approval: View) -> Iterator[str]:
    """What an approver could not tell from the call itself."""
    if tenant := approval.get("tenant"):
        yield f"for the tenant {tenant}"
    if approval.get("truncated"):
        yield f"only an EXCERPT: `stepward approvals {approval['approval_id']}` shows it whole"
    if count := approval.get("already_ran"):
        yield f"{approval['name']} has ALREADY RUN {'once' if count == 1 else f'{count} times'}"
    if groups := approval.get("escalated_to"):
        yield f"escalated to {' and '.join(groups)}"
    for each in approval.get("evidence", ()):
        found = ", ".join(f"{path or 'result'} {_text(value)}" for path, value in each["result"].items())
        yield f"checked against {each['name']} {_text(each['args'])}{f': {found}' if found else ''}"
    for edit in approval.get("edits", ()):
        yield f"{edit['by']} changed {edit['name']} from {_text(edit['before'])} to {_text(edit['after'])}"


def exit_for(run: View) -> NoReturn:
    raise typer.Exit({"completed": 0, "running": 0, "paused": 3}.get(run["status"], 1))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
