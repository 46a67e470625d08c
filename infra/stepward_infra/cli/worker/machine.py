"""The checks that run on the worker's machine: commands, and predicates on files."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from stepward.definition.nodes import Check
from stepward.formats import Json, View, dumps
from stepward.kinds.runbook.nodes import DETAIL_CHARS
from stepward.kinds.runbook.verdicts import has_markers, objection
from stepward.vault.detectors import Scanner
from stepward.vault.finders import FINDERS
from stepward_infra.cli.worker.predicates import unmet

DEFAULT_TIMEOUT = 600
_READ_BYTES = 1024 * 1024
_NEAR = 200
#: A line that fails, or any part of a pipeline, fails the command.
_SHELL = ("bash", "-e", "-o", "pipefail", "-c", "--")

Outcome = tuple[bool, str]


def carry_out(check: Json, run: View) -> Outcome:
    """Whether the check passed, and what to say about it."""
    folder = Path(check.get("cwd", "."))
    try:
        if not folder.is_dir():
            return False, f"there is no folder {folder}"
        if check["type"] != "predicate":
            return _command(check, run, folder)
        problem = unmet(check, folder)
    except (OSError, ValueError) as error:
        return False, _detail("", str(error))
    return problem is None, _detail("", problem or "")


def _command(check: Json, run: View, folder: Path) -> Outcome:
    """The line goes to the shell as the runbook has it. What a run knows reaches it only through the environment."""
    if not shutil.which(_SHELL[0]):
        return False, "commands are run by bash, which is not on the PATH"
    timeout = check.get("timeout", DEFAULT_TIMEOUT)
    # Files, not pipes: a server that the command leaves running would hold a pipe open.
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as given:
        state = Path(scratch, "state.json")
        state.write_text(dumps(run["state"]), encoding="utf-8")
        given.write(check.get("prompt", "").encode(errors="replace"))
        given.seek(0)
        about = {"STEPWARD_RUN_ID": run["run_id"], "STEPWARD_NODE": run["stage"], "STEPWARD_STATE": str(state)}
        streams: dict[str, Any] = {"stdin": given, "stdout": out, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            [*_SHELL, check["run"]], cwd=folder, env=os.environ | about, start_new_session=True, **streams
        )
        try:
            with _exiting_on_sigterm():
                code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False, _detail(f"killed after {timeout:g} seconds", _end_of(out))
        finally:
            _kill(process)
        output = _end_of(out)
    if code == 0 and has_markers(review := cast(Check, check)) and (why := objection(review, output)):
        return False, _detail(why[:200], output)
    return code == 0, _detail(f"exit code {code}", output)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """The command has a process group of its own, so a signal to ours would otherwise leave it running."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """Kill the command, and all that it started, if it is still running."""
    if process.poll() is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        process.wait()


def _end_of(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _READ_BYTES))
    return output.read(_READ_BYTES).decode(errors="replace").strip()


def _detail(headline: str, output: str) -> str:
    """A report's detail: the headline, and as much of the output's end as fits."""
    room = DETAIL_CHARS - len(headline) - len("\n...\n")
    if len(output) > room:
        output = "...\n" + output[_safe_cut(output, len(output) - room) :].lstrip("\n")
    return f"{headline}\n{output}".strip()


def _safe_cut(text: str, cut: int) -> int:
    """At the next line or word, if one is near, and never inside personal data: half of it would not be detected."""
    ahead = text[cut - 1 : cut + _NEAR]
    cut += max(0, ahead.find("\n" if "\n" in ahead else " "))
    scanner, end = Scanner(list(FINDERS)), cut + 2 * _NEAR

    def masked(start: int) -> str:
        return scanner.text(text[start:end], lambda category, _: f"<{category}>")

    # A cut is safe where the detectors hide as much of what follows as they would have without it.
    whole = masked(max(0, cut - _NEAR))
    return next((at for at in range(cut, cut + _NEAR) if whole.endswith(masked(at))), cut + _NEAR)
