"""Compiles a project: read and check it, prove its claims, emit ASL, prove them again on that, then import it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepward.definition.manifest import Manifest
from stepward.slots.encoder import ModelFiles
from stepward.tools import Tool
from stepward_infra.compiler import emit
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.invariants.lock import Lock
from stepward_infra.compiler.manifests import import_project
from stepward_infra.compiler.problems import Code, CompileError, Problem
from stepward_infra.compiler.project import read_project
from stepward_infra.compiler.prove.asl import MachineError, states_of
from stepward_infra.compiler.prove.claims import ClaimError
from stepward_infra.compiler.prove.on_graph import prove
from stepward_infra.compiler.prove.on_machine import prove_machine
from stepward_infra.compiler.python.toolfiles import ToolSource
from stepward_infra.compiler.warnings import find_warnings

STATE_NAME_CHARS = 80
MACHINE_BYTES = 1024 * 1024
#: Allowed for each function's name, which is substituted before Step Functions measures the definition.
_ARN_BYTES = 128
#: No stage's group of states is smaller.
GROUP_BYTES = 1500


@dataclass(frozen=True)
class Compiled:
    root: Path
    manifests: dict[str, Manifest]
    #: The Standard ASL of each workflow, as it is written to disk.
    machines: dict[str, str]
    #: The same for its Express machine, unless it has none.
    express: dict[str, str]
    tools: dict[str, ToolSource]
    models: dict[str, object]
    warnings: list[Problem]
    lock: Lock
    #: Those that its `OnnxExtractor`s name.
    sentence_models: frozenset[ModelFiles]
    #: As imported.
    real_tools: Mapping[str, Tool[..., Any]]

    def path(self, workflow: str) -> Path:
        return self.root / "state_machines" / f"{workflow}.asl.json"

    def express_path(self, workflow: str) -> Path:
        return self.path(f"{workflow}.express")

    @property
    def files(self) -> dict[Path, str]:
        standard = {self.path(name): text for name, text in self.machines.items()}
        return standard | {self.express_path(name): text for name, text in self.express.items()}

    def stale(self) -> list[Path]:
        """The ASL files that are missing, that differ, or whose workflow is gone; and a lock that lacks a line.

        Raises:
            CompileError: The lock cannot be read.
        """
        wanted = self.files
        stale = [path for path, text in wanted.items() if _read(path) != text]
        stale += [self.lock.path] if self.lock.missing() else []
        others = set((self.root / "state_machines").glob("*.asl.json")) - wanted.keys()
        return sorted(stale + [path for path in others if _is_ours(path)])

    def write(self) -> list[Path]:
        """Bring the ASL files and the lock up to date, and return those that were written or removed."""
        wanted = self.files
        stale = self.stale()
        for path in stale:  # first, in case a workflow's name changed only in case
            if path not in (*wanted, self.lock.path):
                path.unlink()
        for path, text in wanted.items():
            if _read(path) != text:
                path.write_text(text, encoding="utf-8", newline="\n")
        self.lock.write()
        return stale


def compile_project(root: Path) -> Compiled:
    """Compile the project at `root`, writing nothing.

    Raises:
        CompileError: With every problem of the first pass that found any.
    """
    project = read_project(root)
    problems: list[Problem] = []
    emitted = {each.graph.name: _machines(each, problems) for each in project.definitions}
    if problems:
        raise CompileError(problems)
    imported = import_project(project)
    warnings = find_warnings(project, imported.warnings)
    machines = {name: texts[0] for name, texts in emitted.items()}
    express = {name: texts[1] for name, texts in emitted.items() if texts[1:]}
    return Compiled(
        project.root,
        imported.manifests,
        machines,
        express,
        project.tools,
        imported.models,
        warnings,
        imported.lock,
        imported.sentence_models,
        imported.policy.tools,
    )


def _machines(definition: Definition, problems: list[Problem]) -> list[str]:
    """The Standard machine, and then any Express one."""
    graph, place = definition.graph, definition.place
    if (least := emit.count_groups(graph) * GROUP_BYTES) > MACHINE_BYTES:
        problems.append(_too_large(definition, f"more than {least:,}"))
        return []
    try:
        broken = [verdict for verdict in prove(graph) if not verdict.holds]
    except ClaimError as error:
        problems.append(error.at(place))
        return []
    for verdict in broken:
        message = f"claim '{verdict.claim}' does not hold for {verdict.target!r}: {verdict.path}"
        fix = "remove an edge on that path, or lead it through the gate"
        problems.append(Problem(Code.BROKEN_PROOF, *definition.sites.claims.get(verdict.claim, place), message, fix))
    if broken:
        return []
    texts = [emit.render(each) for each in (emit.emit(graph), emit.emit_express(graph)) if each]
    problems += _limits(definition, texts)
    standard, express, *_ = [*map(json.loads, texts), None]
    try:
        verdicts = prove_machine(
            standard, graph.proofs, express, {each.name: each.stage.tools for each in emit.loops(graph)}
        )
        faults = [f"'{each.claim}' does not hold: {each.path}" for each in verdicts if not each.holds]
    except MachineError as error:
        faults = [str(error)]
    for fault in faults:
        message = f"in the state machine of {graph.name!r}, {fault}"
        problems.append(Problem(Code.BROKEN_MACHINE, *place, message, "this is a fault in Stepward: please report it"))
    return texts


def _limits(definition: Definition, texts: list[str]) -> Iterator[Problem]:
    longest: dict[str, str] = {}
    for name, _, _ in (state for text in texts for state in states_of(json.loads(text))):
        if len(name) > STATE_NAME_CHARS:
            stage = name.partition(".")[0].partition(":")[0].rpartition("/")[2]
            longest[stage] = max(name, longest.get(stage, ""), key=len)
    for stage, name in longest.items():
        message = (
            f"stage {stage!r} needs a state called {name!r}, and Step Functions allows {STATE_NAME_CHARS} characters"
        )
        fix = f"shorten the names in it by {len(name) - STATE_NAME_CHARS}"
        yield Problem(Code.MACHINE_LIMIT, *definition.at(stage), message, fix)
    size = max(len(text.encode()) + text.count('"${') * _ARN_BYTES for text in texts)
    if size > MACHINE_BYTES:
        yield _too_large(definition, f"about {size:,}")


def _too_large(definition: Definition, size: str) -> Problem:
    name = definition.graph.name
    message = f"workflow {name!r} needs a state machine of {size} bytes, and Step Functions allows 1 MB"
    fix = "split it, list fewer tools in each stage, or nest fewer digressions"
    return Problem(Code.MACHINE_LIMIT, *definition.place, message, fix)


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def _is_ours(path: Path) -> bool:
    """A state machine that someone wrote by hand is never an orphan, and is never removed."""
    return "Stepward workflow " in (_read(path) or "")[:200]
