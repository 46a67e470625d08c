"""Files, keys, signals, queues and passing time: through `Client`, scenarios and the fixture."""

import hashlib
import json
from datetime import timedelta
from decimal import Decimal

import pytest
import urllib3

from stepward import Client, DefinitionError, StepwardError, as_tool, limits
from stepward.errors import InvalidValue
from stepward.settings import Settings
from stepward_infra.local.scenario import ScenarioError
from stepward_infra.local.surroundings import set_up
from stepward_infra.loopback import LoopbackServer
from support.office import OFFICE, PDF, PNG
from support.projects import refused, write_project

LOCAL = """
    import boto3

    FILE_SOURCES = ["inbox"]
    QUEUES = {"orders": {"workflow": "order", "key": "order.id"}}

    def setup():
        boto3.client("s3").create_bucket(Bucket="inbox")
"""
PROJECT = {**OFFICE, "files": {"infra/local.py": LOCAL}}
GOODS = {"name": "goods", "data": {"boxes": 2}}


@pytest.fixture
def pdf(shared):
    (path := shared.root / 'scan "1" é').write_bytes(PDF)
    return path


def chased(cloud, run):
    return [each.name for each in cloud.events if each.run_id == run.run_id and each.name.startswith("approval_")][1:]


def test_files_reach_a_run_from_paths_and_buckets(shared, pdf):
    shared.aws.client("s3").put_object(Bucket="inbox", Key="in/a.png", Body=PNG)
    replies = [{"files": [{"bucket": "inbox", "key": "in/a.png"}]}, "cancel"]  # as text, it is only a reply
    run = shared.run({"workflow": "papers", "files": [pdf.name], "replies": replies})
    assert run.status == "completed"
    assert [(each["name"], each["media_type"], each["sha256"]) for each in run.files] == [
        (pdf.name, "application/pdf", hashlib.sha256(PDF).hexdigest()),
        ("a.png", "image/png", hashlib.sha256(PNG).hexdigest()),
    ]


def test_a_repeat_that_uploads_the_same_file_again_is_the_same_request(shared, pdf):
    client, key = shared.client("ada"), "V/1 &é?#"
    first, second = (client.start("papers", key=key, files=[pdf])["run_id"] for _ in range(2))
    assert first == second == client.find("papers", key)["run_id"]
    assert client.find("papers", "V/1") is shared.client("bob", rights=[]).find("papers", key) is None
    run = shared.attach(first)
    for _ in range(2):
        client.send(first, files=[pdf], idempotency_key="once")
    assert run.wait().paused_for == "reply"


def test_an_upload_carries_none_of_the_apis_credentials(shared, pdf):
    seen = {}
    with LoopbackServer(0) as server:
        app = shared.uploads.served(shared.http, server.url)

        def noting(method, target, headers, body):
            seen[target] = {name.lower() for name in headers}
            return app(method, target, headers, body)

        server.serve(noting)
        Client(server.url, token="secret", principal="ada", headers={"X-Api-Key": "secret"}).upload(pdf)
    private = {"authorization", "x-stepward-principal", "x-api-key", "idempotency-key"}
    assert (private <= seen["/files"], private & seen["/uploads"]) == (True, set())


@pytest.mark.parametrize(
    ("url", "answers", "words"),
    [
        ("http://files.invalid/", [], "an address that is not https"),
        ("https://files.invalid/", [(503, b""), (403, b"<Code>AccessDenied</Code>")], "answered 403 AccessDenied$"),
    ],
)
def test_an_upload_that_fails_starts_nothing(pdf, url, answers, words):
    asked, answers = [], list(answers)

    def api(_method, path, *_):
        asked.append(path)
        return 201, json.dumps({"file_id": "f1", "url": url, "fields": {}}).encode()

    with pytest.raises(StepwardError, match=words):
        Client("http://127.0.0.1", transport=api, storage=lambda *_: answers.pop(0)).start("papers", files=[pdf])
    assert (asked, answers) == (["/files"], [])


def test_a_bad_file_is_named_before_anything_is_sent(tmp_path, pdf):
    client = Client("http://127.0.0.1", transport=lambda *request: pytest.fail(f"sent {request}"))
    (tmp_path / "a.pdf").write_text("Dear Sirs")
    (tmp_path / "b.png").write_bytes(PNG + bytes(limits.IMAGE_BYTES))
    for files, words in (
        ([pdf, tmp_path / "a.pdf"], "a.pdf is not a PDF"),
        ([tmp_path / "b.png"], "an image may be 3750000 bytes"),
        ([tmp_path / "c.pdf"], "cannot read .*c.pdf: No such file"),
        ([pdf] * 6, "5 at most"),
        (str(pdf), "give a list"),
        ([PDF], "each is a path"),
    ):
        with pytest.raises(InvalidValue, match=words):
            client.start("papers", files=files)


def test_the_stand_in_for_s3_keeps_to_the_forms_policy(shared):
    fields = shared.client().request("POST", "/files", {"name": "a", "media_type": "image/png", "size": 18})["fields"]

    def post(content, **changes):
        body, kind = urllib3.encode_multipart_formdata({**fields, **changes, "file": ("a", content)})
        return shared.uploads.receive({"Content-Type": kind}, body)[0]

    assert (post(PNG), post(PNG + b"!"), post(b""), post(PNG, key="elsewhere")) == (204, 400, 400, 403)
    assert shared.uploads.receive({}, b"{}")[0] == 400
    shared.advance(901)
    assert post(PNG) == 403


def test_a_reply_to_an_earlier_question_is_refused(shared):
    run = shared.run({"workflow": "papers"})
    seen = run.seq
    run.send("No", answering=seen)
    with refused(409, "question_changed"):
        run.send("No", answering=seen)


def test_a_queues_run_is_signalled_by_key_and_its_events_are_awaited(shared):
    good, keyless = {"order": {"id": "A/1"}, "total": Decimal("1.10")}, {"order": {}}
    assert shared.enqueue("orders", good, keyless, good) == [keyless]
    run, paths = shared.find("order", "A/1"), []
    assert (run.paused_for, run.state["total"]) == ("signal", "1.10")

    def signalling(method, path, *rest):
        paths.append(path)
        shared.client("depot", rights=["signal"]).signal_by_key("order", "A/1", "goods", {"boxes": 1, "note": None})
        return shared.client().send_raw(method, path, *rest)

    first = next(Client("http://127.0.0.1", transport=signalling).events(run.run_id, run.seq, wait=5))
    assert ("wait=5" in paths[0], json.loads(first["body"])[0]["type"]) == (True, "signalled")
    assert run.wait().state["receipt"] == {"boxes": 1, "note": None}
    with pytest.raises(StepwardError, match="consumes no queue 'order': try orders"):
        shared.enqueue("order", good)


@pytest.mark.parametrize(
    ("steps", "ending", "events"),
    [
        ({"approvals": [{"wait": {"minutes": 59}}]}, "approval", []),
        ({"approvals": [{"wait": {"minutes": 40}}] * 2}, "approval", ["approval_reminder"]),
        ({"approvals": ["expire"]}, "timeout", ["approval_reminder", "approval_escalated"]),
        ({"approvals": [{"wait": {"days": 2}}]}, "timeout", ["approval_reminder", "approval_escalated"]),
        ({"approvals": ["cancel", "approve"]}, "cancelled", ["approval_requested"]),
        ({"signals": [{"wait": {"days": 2}}, GOODS], "approvals": ["approve"]}, "completed", []),
        ({"signals": ["expire"]}, "timeout", []),
    ],
    ids=str,
)
def test_a_scenarios_steps(shared, steps, ending, events):
    run = shared.run({"workflow": "order", "signals": [GOODS], **steps})
    assert (run.paused_for or (run.error["code"] if run.error else run.status), chased(shared, run)) == (ending, events)


def test_time_passes_for_one_run_only(shared):
    first, second = (shared.run({"workflow": "order"}) for _ in range(2))
    assert first.advance(timedelta(days=4)).status == "failed"
    assert second.signal(**GOODS).paused_for == "approval"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"signals": ["good"]}, "no stage waits for 'good'; did you mean 'goods'"),
        ({"signals": [{"name": "goods", "date": {}}]}, "signals.0.date: unknown key; did you mean 'data'"),
        ({"approvals": [{"by": "ada"}]}, "approvals.0: give one of decision, wait"),
        ({"approvals": [{"decision": "deny", "cancel": True}]}, "approvals.0: give one of"),
        ({"approvals": [{"wait": 3}]}, "approvals.0.wait: give a length of time"),
        ({"replies": [{"wait": {"days": -1}}]}, "replies.0.wait: give a length of time"),
        ({"files": [7]}, "files.0: a file is a path"),
    ],
    ids=str,
)
def test_a_malformed_step_is_named(shared, given, words):
    with pytest.raises(ScenarioError, match=words):
        shared.scenario({"workflow": "order", **given})


def test_a_malformed_queue_is_named(tmp_path):
    root = write_project(tmp_path, files={"infra/local.py": 'QUEUES = {"q": {"workflow": "a", "kye": "id"}}'})
    with pytest.raises(DefinitionError, match=r"infra/local\.py: QUEUES\.q\.kye: unknown key"):
        set_up(root, Settings())


def test_a_file_source_may_be_a_bucket_and_a_folder_as_in_the_construct(tmp_path):
    root = write_project(tmp_path, files={"infra/local.py": 'FILE_SOURCES = ["a", ("b", "in/")]'})
    assert set_up(root, Settings()).file_sources == ["a", "b/in/"]


def test_as_tool_says_what_a_run_waits_for_until_its_clean_up_is_done(shared):
    order = as_tool(shared.client("ada"), "order")
    run_id = order("Two boxes").run_id
    waiting = order("They have come", run_id)
    assert (waiting.waiting_for, waiting.delivered) == ("signal", False)
    run = shared.attach(run_id).cancel()
    assert order(run_id=run_id).waiting_for == "approval"
    run.approve()
    assert order(run_id=run_id).status == "cancelled"
    lines = as_tool(shared.client("ada"), "lines", context={"lines": [1, 2, 3]})
    assert list(lines("Check").result) == ["Fine."] * 3
