import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from support.desk import DESK
from support.projects import write_project

STEPWARD = str(Path(sys.executable).with_name("stepward"))
_INHERITED = ("STEPWARD_URL", "STEPWARD_STACK", "STEPWARD_TOKEN", "NO_COLOR", "COLUMNS")


@contextmanager
def _process(args, cwd, env=None, **streams):
    kept = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    with subprocess.Popen([STEPWARD, *args], cwd=cwd, env=kept | {"TERM": "xterm"} | (env or {}), **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def _serving(args, cwd):
    with _process([*args, "--port", "0", "--json"], cwd, stdout=subprocess.PIPE, text=True) as process:
        process.ready = json.loads(process.stdout.readline())
        yield process
    assert process.returncode == 0


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("desk"), **DESK)


@pytest.fixture(scope="session")
def dev(project):
    """A real `stepward dev`. Commands find it as a user's would, by the file that it leaves in the project."""
    with _serving(["dev"], project) as process:
        yield process
    assert not (project / ".stepward/dev.json").exists()


@pytest.fixture(scope="module")
def own_dev(project):
    """For a module that has a `project` of its own."""
    with _serving(["dev"], project) as process:
        yield process


@pytest.fixture
def serving(project):
    return lambda *args: _serving(args, project)


@pytest.fixture
def cli(project, monkeypatch):
    """Runs a command in this process, in the project, and checks its exit code and that it raised nothing."""
    monkeypatch.chdir(project)
    for name in _INHERITED:
        monkeypatch.delenv(name, raising=False)

    def invoke(*args, code=0, **options):
        result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False, prog_name="stepward", **options)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result

    return invoke


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self.raw = descriptor, process, b""

    @property
    def text(self):
        return self.raw.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        assert select.select([self._descriptor], [], [], 120)[0], self.text
        with suppress(OSError):  # which is how Linux says that the other end has closed
            self.raw += (more := os.read(self._descriptor, 65536))
            return more
        return b""

    def answer(self, prompt, line):
        start = len(self.text)
        while not re.search(prompt, self.text[start:]):
            assert self._read(), self.text
        os.write(self._descriptor, f"{line}\n".encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait()


@pytest.fixture
def terminal(project):
    """Starts a command as a process on a pseudo-terminal."""
    with ExitStack() as stack:

        def opened(*args, columns=200, **env):
            ours, theirs = pty.openpty()
            stack.callback(os.close, ours)
            termios.tcsetwinsize(theirs, (40, columns))
            process = stack.enter_context(_process(args, project, env, stdin=theirs, stdout=theirs, stderr=theirs))
            os.close(theirs)
            return Terminal(ours, process)

        yield opened
