"""The table of commands."""

import atexit
import gc
import inspect
import io
import re
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from stepward import __version__
from stepward_infra.cli import console, cost, doctor, init, local, mcp, operate, replay, runs, static, trace, versions
from stepward_infra.cli.worker import commands as worker

_GROUPS: dict[str, list[Callable[..., object]]] = {
    "Build": [init.init, static.check, static.verify, static.export, static.compile_],
    "Run locally": [local.run, local.dev, cost.cost],
    "Runs": [
        runs.start,
        runs.runs,
        runs.show,
        runs.send,
        runs.signal,
        runs.approvals,
        runs.approve,
        runs.deny,
        trace.trace,
        replay.replay,
        console.console,
    ],
    "Runbooks": [worker.prompt, worker.schema],
    "Operate": [
        operate.cancel,
        operate.pause,
        operate.resume,
        operate.fork,
        operate.resolve,
        worker.goto,
        operate.edit,
        operate.reveal,
        operate.erase,
        operate.delete,
        operate.keys,
        operate.free,
        versions.versions,
        doctor.doctor,
    ],
}


def _help(command: Callable[..., object]) -> tuple[str, str]:
    """A docstring's text, and the commands after "Example:", one to a line. Rich would take [a claim] for markup."""
    text, _, examples = (inspect.getdoc(command) or "").replace("[", r"\[").partition("Example:")
    lines = re.split(r";\s+(?=stepward )", " ".join(examples.split()))
    return text.strip(), "\n\n".join([f"Example{'s' * (len(lines) > 1)}:", *lines])


app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for _group, _commands in _GROUPS.items():
    for _command in _commands:
        _text, _examples = _help(_command)
        app.command(_command.__name__.rstrip("_"), help=_text, epilog=_examples, rich_help_panel=_group)(_command)
app.add_typer(worker.checks, name="checks", rich_help_panel="Runbooks")
app.add_typer(mcp.commands, name="mcp", rich_help_panel="Build")


def _version(asked: bool) -> None:
    if asked:
        print(f"stepward {__version__}")
        raise typer.Exit


@app.callback()
def _stepward(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """LLM agents on AWS Lambda and Step Functions. It works on the project in the current folder.

    Exit codes:
      0  fine
      1  a check failed, the API refused, or the run ended other than completed
      2  wrong usage or unreadable input
      3  the run is paused, or a move is blocked
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a message may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    # moto's modules are a great many objects that never become garbage. Searching them took a third of a local run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app()
