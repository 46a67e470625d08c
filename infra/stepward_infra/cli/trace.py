"""`trace`: show, export and verify a run's ledger."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from stepward.errors import FormatError, StepwardError
from stepward.formats import Json, View
from stepward.ledger import Record, facts_of, flattened, verified
from stepward.values.jsontext import TooDeep, read_json
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import Connection, checked_url, remote


@remote
def trace(
    api: Connection,
    run_id: Annotated[str | None, typer.Argument(metavar="RUN", help="The run's id.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="LEDGER", help="Verify an exported ledger, offline.")] = None,
    head: Annotated[str | None, typer.Option(metavar="HASH", help="The hash that the last record must have.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="LEDGER", help="Write the records to a file.")] = None,
    otlp: Annotated[str | None, typer.Option(metavar="URL", help="Send it as spans to an OTLP/HTTP receiver.")] = None,
) -> None:
    """Show a run's ledger, and verify its hash chain.

    Example: stepward trace RUN --export ledger.jsonl; stepward trace --file ledger.jsonl --head HASH;
    stepward trace RUN --otlp http://localhost:4318
    """
    from stepward_infra.timeline import timeline

    if (run_id is None) == (file is None):
        raise StepwardError("give a run's id, or --file")
    send = _sender(otlp, api.as_json) if otlp is not None else None
    records, problem = verify_ledger(
        read_ledger(file) if file else api.client.events(run_id or ""), head, offline=file is not None
    )
    if export and not problem:
        try:
            export.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
        except OSError as error:
            raise StepwardError(f"cannot write {export}: {error.strerror}") from None
    sent = {"otlp": send(records)} if send and not problem else {}
    caveat = _caveat(records) if file and head is None and not problem else None
    if api.as_json:
        verdict = {"verified": not problem, "problem": problem, "first_bad_record": len(records) if problem else None}
        verdict |= {"caveat": caveat}
        display.print_json({**verdict, **sent, "head": records[-1]["hash"] if records else None, "records": records})
    else:
        for entry in timeline(records):
            display.print_entry(entry)
        print(
            f"NOT verified: {one_line(problem)}"
            if problem
            else f"Verified {len(records)} records; head {records[-1]['hash']}"
        )
        if caveat:
            print(f"Note: {caveat}")
        if sent:
            print("Sent {spans} spans, as the trace {trace_id}".format_map(sent["otlp"]))
    if problem and (export or send):
        display.warn("nothing was exported")
    raise typer.Exit(1 if problem else 0)


def _sender(url: str, as_json: bool) -> Callable[[list[Record]], Json]:
    """Made first, so that a wrong URL or a missing extra is reported before the ledger is read."""
    checked_url(url, "--otlp")
    from stepward_infra.reports.otlp import ExportError, export

    def send(records: list[Record]) -> Json:
        try:
            return export(records, url)
        except ExportError as error:
            display.fail(error, 1, as_json, lines=False)

    return send


def verify_ledger(source: Iterable[View], head: str | None, *, offline: bool) -> tuple[list[Record], str | None]:
    """The good records, and what is wrong after them."""
    from stepward.journal.fold import fold
    from stepward.journal.state import Run
    from stepward_infra.timeline import timeline

    records: list[Record] = []
    run = None
    try:
        for record in verified(source):
            fold(run := run or Run(record["run_id"]), record)
            list(timeline([record]))  # reads the fields that the fold does not
            records.append(record)
    except FormatError as error:
        return records, str(error) if str(error).startswith("record") else f"record {len(records)}: {error}"
    except (KeyError, TypeError, ValueError, AttributeError, StopIteration):
        return records, f"record {len(records)} has a valid hash, but a body that no run could have written"
    if run is None:
        return records, "record 0 is missing: the ledger is empty"
    if head is not None and head.strip().lower() != run.head:
        return (
            records,
            f"record {run.seq} is the last, and its hash is not the given head: the ledger is cut short or rewritten",
        )
    if offline and head is None and not run.ending:
        fix = "if the run was still open when it was exported, pass its --head"
        return records, f"record {run.seq + 1} is missing: the ledger stops before the run ends; {fix}"
    return records, None


def _caveat(records: list[Record]) -> str | None:
    """A failed run can be resumed, so its ending is no sign that the ledger is whole."""
    facts = flattened(fact for record in records for fact in facts_of(record))
    if [fact["status"] for fact in facts if fact["type"] == "ended"][-1] != "failed":
        return None
    return "the run had failed, and may have been resumed since, so later records may exist; pass --head to be sure"


def read_ledger(file: Path) -> Iterator[Json]:
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise StepwardError(f"cannot read {file}: {error.strerror}") from None
    for number, line in enumerate(raw.decode(json.detect_encoding(raw), errors="replace").split("\n"), 1):
        if line.strip():
            try:
                yield dict(read_json(line, numbers="rounded", allow_nan=True, allow_deep=True))
            except (ValueError, TypeError, TooDeep):
                raise FormatError(f"line {number} is not a whole record") from None
