"""`trace --otlp`, against a receiver on loopback."""

import json
import socket
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from stepward_infra.loopback import LoopbackServer
from support.projects import call, script, turn

PROJECT = {
    "flow": """
        left = Agent(instructions="Look.", tools=["look"])
        right = Agent(instructions="Think.")

        class Desk(Workflow):
            @stage(initial=True)
            async def intake(self):
                return Transition.to("research")

            research = Parallel(branches=[left, right], save_as="found", then="settle")
            settle = Agent(instructions="Settle.", tools=["refund"])

        agent = Agent(instructions="Help.", tools=["look", "pay"])
    """
}


@pytest.fixture
def receiver():
    def app(method, path, headers, body):
        server.paths.append(path)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return server.status, {}, b""

    with LoopbackServer(0) as server:
        server.status, server.paths, server.spans = 200, [], []
        yield server.serve(app)


@pytest.fixture
def saved(tmp_path):
    def save(run):
        (tmp_path / "ledger.jsonl").write_text("".join(json.dumps(record) + "\n" for record in run.ledger))
        return "trace", "--file", tmp_path / "ledger.jsonl", "--head", run.ledger_head

    return save


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def tree(spans, parent=b""):
    return sorted((span.name, tree(spans, span.span_id)) for span in spans if span.parent_span_id == parent)


def test_spans_have_the_right_parents_and_token_counts(cli, shared, receiver, saved):
    model = {
        "research.left": [turn(call("look", key="private words")), {"text": "private words"}],
        "research.right": [{"text": "private words"}],
        "settle": [turn(call("refund", amount="5", note="private words")), {"text": "private words"}],
    }
    run = shared.run({"workflow": "desk", "message": "private words", "model": model, "approvals": ["approve"]})
    sent = cli(*saved(run), "--otlp", receiver.url, "--json")["otlp"]
    spans, chat = list(receiver.spans), ("chat model", [])
    branches = [
        ("invoke_agent research.left", [chat, chat, ("execute_tool look", [])]),
        ("invoke_agent research.right", [chat]),
    ]
    settle = ("invoke_agent settle", [chat, chat, ("execute_tool refund", []), ("wait approval", [])])
    assert tree(spans) == [("invoke_workflow desk", [settle, ("stage intake", []), ("stage research", branches)])]
    assert receiver.paths == ["/v1/traces"]
    assert {span.trace_id.hex() for span in spans} == {sent["trace_id"]}
    assert len({span.span_id for span in spans}) == sent["spans"] == len(spans)
    assert not any(b"private" in span.SerializeToString() for span in spans)

    def usage(span):
        found = attributes(span)
        milliseconds = (span.end_time_unix_nano - span.start_time_unix_nano) // 10**6
        return found["gen_ai.usage.input_tokens"], found["gen_ai.usage.output_tokens"], milliseconds

    responses = [(fact["usage"]["input"], fact["usage"]["output"], fact["ms"]) for fact in run.facts("model_response")]
    assert sorted(usage(span) for span in spans if span.name == "chat model") == sorted(responses)
    assert sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == run.tokens["input"] > 0
    by_id = {span.span_id: span for span in spans}
    for span in spans:
        parent = by_id.get(span.parent_span_id, span)
        assert parent.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= parent.end_time_unix_nano
    (agent,) = (span for span in spans if span.name == settle[0])
    assert [event.name for event in agent.events] == [
        f"stepward.{n}" for n in ("decision", "approval_requested", "vote")
    ]

    assert f"Sent {len(spans)} spans" in cli(*saved(run), "--otlp", f"{receiver.url}/custom").stdout
    assert (receiver.paths[1:], receiver.spans[len(spans) :]) == (["/custom"], spans)


def test_errors_are_marked_and_a_fork_links_to_its_parent(cli, shared, receiver, saved):
    turns = call("made up"), call("look"), call("pay", amount="5"), "Done."
    run = shared.run(script(*turns, tools={"look": {"error": "no"}, "pay": {"raises": "lost"}}))
    cli(*saved(run), "--otlp", receiver.url)
    errors = {span.name: attributes(span)["error.type"] for span in receiver.spans if span.status.code}
    assert errors == {"execute_tool look": "tool_error", "execute_tool pay": "outcome_unknown"}
    assert not any(b"made up" in span.SerializeToString() for span in receiver.spans)

    origin, point = receiver.spans[-1], run.resolve(True).seq
    receiver.spans.clear()
    cli(*saved(run.fork(point - 1)), "--otlp", receiver.url)
    assert [(link.trace_id, link.span_id) for link in receiver.spans[-1].links] == [(origin.trace_id, origin.span_id)]
    assert not any(span.name.startswith(("chat", "execute_tool")) for span in receiver.spans)


def test_failures_are_one_line(cli, shared, receiver, saved, monkeypatch):
    command = saved(shared.run(script("Hello.")))
    cli(*command[:-1], "0" * 64, "--otlp", receiver.url, code=1)
    assert receiver.paths == []
    assert "--otlp takes an address" in cli(*command, "--otlp", "localhost:4318", code=2).stderr
    receiver.status = 401
    line = cli(*command, "--otlp", receiver.url, code=1).stderr
    assert line.startswith(f"error: {receiver.url}/v1/traces took 0 of 3 spans")
    assert ("401" in line, line.count("\n")) == (True, 1)

    with socket.socket() as ours:  # bound, and not listening
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1/traces"
        line = cli(*command, "--otlp", url, code=1, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "2"}).stderr
    assert line == f"error: {url} took 0 of 3 spans: Connection refused\n"

    monkeypatch.delitem(sys.modules, "stepward_infra.reports.otlp")
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert "pip install 'stepward[otel]'" in cli(*command, "--otlp", receiver.url, code=2).stderr
