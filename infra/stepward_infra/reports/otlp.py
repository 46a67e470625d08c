"""Sending a ledger's spans to an OTLP/HTTP endpoint, with the OpenTelemetry SDK of the `otel` extra."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from urllib.parse import urlsplit

from stepward import __version__, ledger
from stepward.errors import StepwardError
from stepward.formats import Json
from stepward.ledger import Record
from stepward_infra.reports.spans import Span, span_tree

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from opentelemetry.sdk.trace.id_generator import IdGenerator
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON
except ImportError:
    raise StepwardError("--otlp needs the OpenTelemetry SDK: pip install 'stepward[otel]'") from None

_BATCH = 512
_NANOSECONDS_PER_MS = 1_000_000


class ExportError(StepwardError):
    """The receiver could not be reached, or refused the spans."""

    code = "otlp_failed"


def endpoint(url: str) -> str:
    """A URL with no path is a collector's base address."""
    parts = urlsplit(url)
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def export(records: Sequence[Record], url: str) -> Json:
    """Send a verified ledger as one trace. Returns its `trace_id`, and the number of `spans`."""
    ids = _Ids(records[0]["run_id"])
    spans = _recorded(span_tree(records), ids)
    if not spans:
        raise StepwardError("the OpenTelemetry SDK is turned off: unset OTEL_SDK_DISABLED")
    with _exporter_warnings() as warnings:
        exporter = OTLPSpanExporter(endpoint(url))
        try:
            for sent in range(0, len(spans), _BATCH):
                if exporter.export(spans[sent : sent + _BATCH]) is not SpanExportResult.SUCCESS:
                    reason = f": {_cause(warnings[0].getMessage())}" if warnings else ""
                    raise ExportError(f"{endpoint(url)} took {sent} of {len(spans)} spans{reason}")
        finally:
            exporter.shutdown()  # type: ignore[no-untyped-call]
    return {"trace_id": f"{ids.generate_trace_id():032x}", "spans": len(spans)}


class _Ids(IdGenerator):
    """Hashes of the run's id, so that sending a run again names the same trace and spans."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self.key = run_id, "run"

    def generate_trace_id(self) -> int:
        return int(ledger.sha256(self._run_id)[:32], 16)

    def generate_span_id(self) -> int:
        return int(ledger.sha256(f"{self._run_id} {self.key}")[:16], 16)


def _recorded(root: Span, ids: _Ids) -> Sequence[ReadableSpan]:
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):  # OTEL_SERVICE_NAME is not set
        resource = resource.merge(Resource({"service.name": "stepward"}))
    limits = SpanLimits(max_events=SpanLimits.UNSET)
    provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=ids, span_limits=limits)
    provider.add_span_processor(SimpleSpanProcessor(finished := InMemorySpanExporter()))
    tracer = provider.get_tracer("stepward", __version__)

    def record(span: Span, parent: Context) -> None:
        ids.key, links = span.key, []
        if forked_from := span.attributes.get("stepward.parent_run_id"):
            origin = _Ids(str(forked_from))
            links = [trace.Link(trace.SpanContext(origin.generate_trace_id(), origin.generate_span_id(), True))]
        chat = span.attributes.get("gen_ai.operation.name") == "chat"
        kind = trace.SpanKind.CLIENT if chat else trace.SpanKind.INTERNAL
        live = tracer.start_span(span.name, parent, kind, span.attributes, links, span.start * _NANOSECONDS_PER_MS)
        for name, at, attributes in span.events:
            live.add_event(name, attributes, at * _NANOSECONDS_PER_MS)
        if span.error:
            live.set_attribute("error.type", span.error)
            live.set_status(trace.StatusCode.ERROR)
        for child in span.children:
            record(child, trace.set_span_in_context(live))
        live.end(span.end * _NANOSECONDS_PER_MS)

    record(root, Context())
    return finished.get_finished_spans()


def _cause(warning: str) -> str:
    """The system's own words, where the exporter has wrapped them in those of three libraries."""
    found = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)", warning)
    return found[1] if found else warning.partition(" encountered while")[0]


@contextmanager
def _exporter_warnings() -> Iterator[list[logging.LogRecord]]:
    """The exporter logs each failed attempt, and returns no reason. This keeps them for one line of ours."""
    logger, kept = logging.getLogger("opentelemetry.exporter"), BufferingHandler(1000)
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        yield kept.buffer
    finally:
        logger.removeHandler(kept)
