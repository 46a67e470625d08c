"""`check`, `verify`, `export` and `compile`. Only `compile` and `verify --exposure` run any of the project's code."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from stepward.values.hints import suggest
from stepward_infra.cli.display import AsJson, print_json
from stepward_infra.compiler.problems import Code, CompileError, Problem

if TYPE_CHECKING:
    from stepward.definition.graph import Graph, Proof
    from stepward_infra.compiler.exposure.tools import Exposure
    from stepward_infra.compiler.project import Project
    from stepward_infra.compiler.prove.on_graph import Verdict

File = Annotated[Path | None, typer.Argument(help="One workflow file. By default, the whole project.")]
Only = Annotated[str | None, typer.Option("--workflow", metavar="NAME", help="Only the workflow of this name.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 if there is a warning.")]
Format = Literal["json", "mermaid"]


def check(file: File = None, strict: Strict = False, as_json: AsJson = False) -> None:
    """Check the workflows, without running any of their code.

    Example: stepward check state_machines/refund.py
    """
    from stepward_infra.compiler.warnings import find_warnings

    project = _read(file, None, as_json)
    graphs, warnings = project.graphs, find_warnings(project)
    failed = strict and bool(warnings)
    if as_json:
        names = [graph.name for graph in graphs]
        print_json({"ok": not failed, "problems": [], "warnings": list(map(asdict, warnings)), "workflows": names})
    else:
        for graph in graphs:
            print(f"{graph.name}: ok, {_count(len(graph.stages), 'stage')} and {_count(len(graph.tools), 'tool')}")
        if any(graph.proofs for graph in graphs):
            print("Run `stepward verify` to test the claims in `proofs`.")
        _warn(warnings)
    if failed:
        raise typer.Exit(1)


def verify(
    file: File = None,
    dominates: Annotated[
        list[str] | None, typer.Option(metavar="CLAIM", help="A claim to prove, as well as those in `proofs`.")
    ] = None,
    workflow: Only = None,
    exposure: Annotated[
        bool, typer.Option("--exposure", help="Also show the most that each tool can do. This imports the project.")
    ] = False,
    strict: Strict = False,
    as_json: AsJson = False,
) -> None:
    """Prove that no path gets round a gate, or show a shortest one that does.

    Example: stepward verify --dominates "verify_identity:resolve -> [issue_refund]"
    """
    from stepward_infra.compiler.prove.claims import ClaimError
    from stepward_infra.compiler.prove.on_graph import prove
    from stepward_infra.compiler.warnings import find_warnings

    project = _read(file, workflow, as_json)
    graphs = project.graphs
    try:
        asked, notes = _assign(graphs, dominates or [])
        claims = {graph.name: list(dict.fromkeys([*asked[graph.name], *graph.proofs])) for graph in graphs}
        results = [(graph, verdict) for graph in graphs for verdict in prove(graph, claims[graph.name])]
    except ClaimError as error:
        _refuse(CompileError([error.at(("--dominates", 0))]), as_json, 2)
    broken = sum(not verdict.holds for _, verdict in results)
    claimed = [
        replace(each, graph=replace(each.graph, proofs=tuple(claims[each.graph.name]))) for each in project.definitions
    ]
    exposed, about_invariants = _exposure(project, as_json) if exposure else (None, [])
    warnings = find_warnings(replace(project, definitions=claimed), about_invariants)
    if as_json:
        proofs = [{**verdict.to_json(), "workflow": graph.name} for graph, verdict in results]
        report = {"proofs": proofs, "warnings": list(map(asdict, warnings)), **({"notes": notes} if notes else {})}
        print_json(report if exposed is None else {**report, "exposure": exposed})
    else:
        for graph, verdict in results:
            print(_explain(graph, verdict))
        for note in notes:
            print(f"Note: {note}")
        if not results:
            print('There are no claims to verify. Add `proofs = ["gate:next -> [tool]"]`, or pass --dominates.')
        if exposed is not None:
            from stepward_infra.compiler.exposure.table import to_table

            print(f"\n{to_table(exposed)}")
        _warn(warnings)
    if broken or (strict and warnings):
        raise typer.Exit(1)


def export(
    file: File = None,
    output: Annotated[Format, typer.Option("--format", help="JSON for an audit file, or a flowchart.")] = "json",
    workflow: Only = None,
    as_json: AsJson = False,
) -> None:
    """Print the graph, its tools and guards, its proofs and its definition hash.

    Example: stepward export state_machines/refund.py --format mermaid
    """
    from stepward_infra.compiler.prove.on_graph import prove
    from stepward_infra.reports.export import to_json, to_mermaid

    proven = [(graph, prove(graph)) for graph in _read(file, workflow, as_json).graphs]
    if output == "json":
        print_json({"workflows": [to_json(*each) for each in proven]})
    elif as_json:
        print_json({"workflows": [{"workflow": each[0].name, "mermaid": to_mermaid(*each)} for each in proven]})
    else:
        print("\n".join(to_mermaid(*each) for each in proven), end="")
    broken = [(graph, verdict) for graph, verdicts in proven for verdict in verdicts if not verdict.holds]
    for graph, verdict in broken:
        print(_explain(graph, verdict), file=sys.stderr)
    if broken:
        raise typer.Exit(1)


def compile_(
    only_check: Annotated[bool, typer.Option("--check", help="Write nothing, and fail if a file is stale.")] = False,
    strict: Strict = False,
    as_json: AsJson = False,
) -> None:
    """Check the workflows and the invariants, and write state_machines/*.asl.json and invariants.lock.

    Example: stepward compile --check
    """
    from stepward_infra.compiler.build import compile_project

    try:
        with redirect_stdout(sys.stderr):  # whatever the project prints as it is imported
            compiled = compile_project(Path.cwd())
        paths = compiled.stale() if only_check else compiled.write()
    except CompileError as error:
        _refuse(error, as_json, 1 if error.only_proofs else 2)
    except OSError as error:
        problem = Problem(Code.UNREADABLE, str(error.filename), 0, str(error.strerror), "check its permissions")
        _refuse(CompileError([problem]), as_json, 2)
    files = [path.relative_to(compiled.root).as_posix() for path in paths]
    stale = only_check and bool(files)
    failed = stale or (strict and bool(compiled.warnings))
    if as_json:
        hashes = {name: manifest.graph.definition for name, manifest in compiled.manifests.items()}
        verdict = {"ok": not failed, "problems": [], "warnings": list(map(asdict, compiled.warnings))}
        print_json({**verdict, "workflows": hashes, "stale" if only_check else "changed": files})
    else:
        for path, name in zip(paths, files, strict=True):
            print(f"{name} is stale" if only_check else f"{'wrote' if path.exists() else 'removed'} {name}")
        print("Run `stepward compile`." if stale else f"{_count(len(compiled.machines), 'state machine')} up to date.")
        _warn(compiled.warnings)
    if failed:
        raise typer.Exit(1)


def _read(file: Path | None, workflow: str | None, as_json: bool) -> "Project":
    from stepward_infra.compiler.project import read_project

    try:
        project = read_project(Path.cwd(), file)
    except CompileError as error:
        _refuse(error, as_json, 2 if error.unreadable else 1)
    names = [graph.name for graph in project.graphs]
    if workflow is not None and workflow not in names:
        fix = suggest(workflow, names, f"choose from {', '.join(names)}")
        problem = Problem(Code.NO_WORKFLOW, "--workflow", 0, f"there is no workflow {workflow!r}", fix)
        _refuse(CompileError([problem]), as_json, 2)
    return replace(project, definitions=[each for each in project.definitions if workflow in (None, each.graph.name)])


def _exposure(project: "Project", as_json: bool) -> tuple[list["Exposure"], list[Problem]]:
    from stepward_infra.compiler.exposure.tools import exposure_of
    from stepward_infra.compiler.manifests import import_project

    if not project.sources.is_project:
        message, fix = "this file is in no project, so its tools and policy are unknown", "name a project's workflow"
        _refuse(CompileError([Problem(Code.UNREADABLE, "--exposure", 0, message, fix)]), as_json, 2)
    try:
        with redirect_stdout(sys.stderr):  # whatever the project prints as it is imported
            imported = import_project(project)
    except CompileError as error:
        _refuse(error, as_json, 2 if error.unreadable else 1)
    return [each for graph in project.graphs for each in exposure_of(graph, imported.policy)], imported.warnings


def _assign(graphs: Sequence["Graph"], texts: Sequence[str]) -> tuple[dict[str, list["Proof"]], list[str]]:
    """Give each claim to every workflow that has its gate and any of its targets.

    The notes name the workflows that list a target tool and lack the gate: the claim says nothing about those.
    """
    from stepward_infra.compiler.prove.claims import parse_claim

    asked: dict[str, list[Proof]] = {graph.name: [] for graph in graphs}
    notes = []
    for claim in map(parse_claim, texts):
        gated = [graph for graph in graphs if claim.gate in graph.by_name]
        targeted = [graph for graph in graphs if any(graph.guarded_by(claim))]
        # With no match, it goes to the likeliest workflow, where the prover refuses it and names the slip.
        for graph in [graph for graph in gated if graph in targeted] or (gated or targeted or list(graphs))[:1]:
            asked[graph.name].append(claim)
        for graph in graphs:
            if graph not in gated and (tools := [tool.name for tool in graph.tools if tool.name in claim.targets]):
                notes.append(f"workflow {graph.name!r} also lists {', '.join(tools)}, and has no stage {claim.gate!r}")
    return asked, notes


def _explain(graph: "Graph", verdict: "Verdict") -> str:
    subject = f"{graph.name}: {verdict.claim}" + (f", for {verdict.target}" if len(verdict.claim.targets) > 1 else "")
    if verdict.holds:
        return f"proven  {subject}"
    last = verdict.counterexample[-1]
    file, line = graph.locations.get(last, ("", 0))
    lists = "" if last == verdict.target else f", which lists {verdict.target}"
    return f"BROKEN  {subject}\n        counterexample: {verdict.path}{lists} ({file}:{line})"


def _warn(warnings: Sequence[Problem]) -> None:
    if warnings:
        how = "To accept one, write `# stepward: ignore[CODE] <reason>` on its line."
        print(*(f"warning: {each}" for each in warnings), sep="\n", file=sys.stderr)
        print(f"{_count(len(warnings), 'warning')}. {how}", file=sys.stderr)


def _refuse(error: CompileError, as_json: bool, code: int) -> NoReturn:
    if as_json:
        print_json({"ok": False, "problems": [asdict(problem) for problem in error.problems], "warnings": []})
    else:
        print(f"{error}\n{_count(len(error.problems), 'problem')}.", file=sys.stderr)
    raise typer.Exit(code)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
