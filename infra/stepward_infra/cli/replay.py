"""`replay`: what today's files would have done to recorded runs."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from stepward.client import ApiError
from stepward.errors import StepwardError
from stepward.formats import View
from stepward.values.visible import one_line, safe
from stepward_infra.cli import display
from stepward_infra.cli.connection import Connection, remote, workflow_names
from stepward_infra.cli.local import AwsProfile, reporting
from stepward_infra.cli.trace import read_ledger, verify_ledger

if TYPE_CHECKING:
    from stepward_infra.replay.outcomes import Outcome
    from stepward_infra.replay.recording import Recording

#: All are held in memory, beside their replays.
MOST_RUNS = 1000
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SHOWN_CHARS = 400


@remote
def replay(
    api: Connection,
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs' ids.")] = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", metavar="LEDGER", help="An exported ledger, or a folder of them.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Runs begun since then: 7d, 12h, or a date and time in UTC.")
    ] = None,
    workflow: Annotated[str | None, typer.Option(help="Runs of this workflow.", autocompletion=workflow_names)] = None,
    live_model: Annotated[
        bool, typer.Option("--live-model", help="Also ask the project's model at each turn, and compare its calls.")
    ] = False,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the run as a scenario that expects the same, instead.")
    ] = None,
    aws_profile: AwsProfile = None,
) -> None:
    """Play recorded runs on the local cloud under today's files, and show where each first differs. No tool runs.

    It exits with 1 if any run differs or does not verify, and otherwise with 3 if any could not be played to its end.

    Example: stepward replay --since 7d --workflow support; stepward replay --file ledger.jsonl --live-model;
    stepward replay RUN --scenario events/scenarios/regression.yaml
    """
    if not (run_ids or files or since is not None or workflow):
        raise StepwardError("give a run's id, --file, --since or --workflow")
    if scenario and live_model:
        raise StepwardError("give --scenario or --live-model, not both")
    if aws_profile and not live_model:
        raise StepwardError("--aws-profile is for --live-model: nothing else calls AWS")
    ledgers = _Ledgers(api, _moment(since) if since is not None else "", workflow)
    ledgers.gather(run_ids or [], files or [])
    with reporting(api.as_json):
        if scenario:
            _write(ledgers, scenario, api.as_json)
        from stepward_infra.replay import player

        found, outcomes = list(ledgers.found.values()), ledgers.unplayed
        if found:
            outcomes += player.replay(".", found, live_model=live_model, aws_profile=aws_profile, progress=_progress)
    _report(outcomes, live_model, api.as_json)


def _moment(since: str) -> str:
    """As a run's `created_at` is written."""
    try:
        if ago := re.fullmatch(r"([0-9]{1,6})([mhdw])", since):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            moment = datetime.fromisoformat(since)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    except (ValueError, OverflowError):
        wanted = "a time ago, such as 30m, 12h, 7d or 2w, or a date, such as 2026-03-01 or 2026-03-01T09:00"
        raise StepwardError(f"--since takes {wanted}; {since[:80]!r} is neither") from None


@dataclass
class _Ledgers:
    api: Connection
    since: str
    workflow: str | None
    found: dict[str, "Recording"] = field(default_factory=dict)
    unplayed: list["Outcome"] = field(default_factory=list)

    def gather(self, run_ids: list[str], files: list[Path]) -> None:
        """A fork is played from its parent, which therefore comes too."""
        if is_listed := not (run_ids or files):
            listed = takewhile(
                lambda run: run["created_at"] >= self.since, self.api.client.runs(workflow=self.workflow)
            )
            run_ids = [run["run_id"] for run in islice(listed, MOST_RUNS + 1)]
        run_ids, files = list(dict.fromkeys(run_ids)), [each for path in files for each in _ledgers_at(path)]
        if len(run_ids) + len(files) > MOST_RUNS:
            raise StepwardError(f"a replay takes {MOST_RUNS} runs at most: narrow it with --since or --workflow")
        for file in files:
            self._add(str(file), read_ledger(file), is_file=True)
        for done, run_id in enumerate(run_ids, 1):
            self._fetch(run_id, is_listed=is_listed)
            _progress("read", done, len(run_ids))
        wanted = [run_id for run_id, each in self.found.items() if self._is_wanted(each)]
        for run_id in wanted:  # grows as it is walked
            if (parent := self.found[run_id].run.parent_run_id) and parent not in wanted:
                if run_ids and parent not in self.found:
                    self._fetch(parent, is_listed=True)
                wanted += [parent] if parent in self.found else []
        self.found = {run_id: self.found[run_id] for run_id in wanted}
        if not (self.found or self.unplayed):
            raise StepwardError("no run matches, so there is nothing to replay")

    def _is_wanted(self, recording: "Recording") -> bool:
        return recording.run.created_at >= self.since and self.workflow in (None, recording.run.workflow)

    def _fetch(self, run_id: str, *, is_listed: bool) -> None:
        """One that the user did not name may have been deleted, or be damaged. The others are still replayed."""
        from stepward_infra.replay.outcomes import Outcome

        try:
            self._add(run_id, self.api.client.events(run_id))
        except ApiError as error:
            if not is_listed or error.status in (0, 401, 403):
                raise
            self.unplayed.append(Outcome(run_id, "", "stopped", stopped=f"its ledger cannot be read: {error}"))

    def _add(self, name: str, source: Iterable[View], *, is_file: bool = False) -> None:
        from stepward_infra.replay.outcomes import Outcome
        from stepward_infra.replay.recording import Recording

        records, problem = verify_ledger(source, None, offline=False)
        try:
            recording = None if problem else Recording(records)
        except (KeyError, TypeError, ValueError, AttributeError):
            recording, problem = None, "its hashes are valid, but no run could have written its records"
        if recording and is_file and recording.run.status == "running":
            problem = f"record {len(records)} is missing: the ledger stops before the run pauses or ends"
        if problem or not recording:
            return self.unplayed.append(Outcome(name, "", "unverified", stopped=problem))
        other = self.found.setdefault(recording.run.run_id, recording)
        shorter, longer = sorted((other, recording), key=lambda each: each.run.seq)
        if longer.records[shorter.run.seq]["hash"] != shorter.run.head:
            raise StepwardError(
                f"{name} and another ledger both belong to {other.run.run_id}: replay them one at a time"
            )
        self.found[recording.run.run_id] = longer
        return None


def _ledgers_at(path: Path) -> list[Path]:
    return sorted(islice(path.glob("*.jsonl"), MOST_RUNS + 1)) if path.is_dir() else [path]


def _progress(doing: str, done: int, total: int) -> None:
    """At a terminal one line is rewritten. Elsewhere there are ten lines at most."""
    if sys.stderr.isatty():
        print(f"\r{doing} {done} of {total}", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif total > 1 and done * 10 // total > (done - 1) * 10 // total:
        display.warn(f"{doing} {done} of {total}")


def _write(ledgers: _Ledgers, file: Path, as_json: bool) -> NoReturn:
    from stepward_infra.replay.scenarios import write_scenario

    for outcome in ledgers.unplayed:
        display.fail(f"{outcome.run_id} is not replayed: {outcome.stopped}", 1, as_json, lines=False)
    parents = {each.run.parent_run_id for each in ledgers.found.values()}
    recording, *others = (each for run_id, each in ledgers.found.items() if run_id not in parents)
    if others:
        raise StepwardError(f"--scenario takes one run, and {len(others) + 1} are given")
    unmet = write_scenario(Path(), recording, file)
    if as_json:
        display.print_json({"scenario": str(file), "passes": not unmet, "unmet": unmet})
    else:
        verdict = "It does not pass: today's files differ, or a made-up value needs editing." if unmet else "It passes."
        print(one_line(f"Wrote {file}. {verdict}"), *(f"  {one_line(each)}" for each in unmet), sep="\n")
    raise typer.Exit(1 if unmet else 0)


def _report(outcomes: list["Outcome"], live_model: bool, as_json: bool) -> NoReturn:
    tally = Counter(outcome.result for outcome in outcomes)
    counts = {result: tally[result] for result in ("same", "differs", "stopped", "unverified")}
    code = 1 if tally["differs"] or tally["unverified"] else 3 if tally["stopped"] else 0
    if as_json:
        display.print_json({"ok": not code, "live_model": live_model, **counts, "runs": list(map(asdict, outcomes))})
        raise typer.Exit(code)
    for outcome in outcomes:
        if lines := list(_details(outcome)):
            print(
                one_line(outcome.run_id), *(f"  {safe(one_line(line), width=_SHOWN_CHARS)}" for line in lines), sep="\n"
            )
            print()
    display.print_table(("run", "workflow", "result", "first difference"), map(_row, outcomes))
    print(f"\n{', '.join(f'{result}: {count}' for result, count in counts.items() if count)}.", end=" ")
    print("The model's calls were compared." if live_model else "The model was not asked: --live-model tests a prompt.")
    raise typer.Exit(code)


def _row(outcome: "Outcome") -> tuple[str, ...]:
    first, result = outcome.difference, str(outcome.result)
    result += " as far as compared" if result == "same" and outcome.not_compared else ""
    return (
        outcome.run_id,
        outcome.workflow,
        result,
        f"{first.kind}, at record {first.seq} in {first.stage}" if first else "",
    )


def _details(outcome: "Outcome") -> Iterator[str]:
    if first := outcome.difference:
        yield f"then: {first.then}"
        yield f"now:  {first.now}"
    if outcome.stopped:
        yield f"{'not replayed' if outcome.result == 'unverified' else 'stopped'}: {outcome.stopped}"
    yield from (f"not compared: {part}" for part in outcome.not_compared)
