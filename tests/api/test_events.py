import json

import pytest

from stepward.api.business_keys import run_id_of
from stepward.errors import StepInterrupted
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Point
from support.projects import REPO, refused, write_project

FLOW = """
    class Bill(Workflow):
        class State(BaseModel):
            invoice: dict = {}
            amount: int = 0

        @stage()
        async def work(self):
            return Transition.complete(self.message)
"""
ARN = "arn:aws:sqs:us-east-1:123456789012:"
KEYED = {"workflow": "bill", "key": "invoice.id"}
QUEUES = {f"{ARN}bills": KEYED, f"{ARN}bills.fifo": KEYED, f"{ARN}tickets": {"workflow": "bill", "key": None}}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("project"), flow=FLOW)
    with LocalCloud(root, timeout=120, queues=QUEUES, retention_days=30) as opened:
        yield opened


def bill(key, **more):
    return {"invoice": {"id": key}, **more}


def deliver(cloud, *bodies, queue="bills", groups=""):
    """The places in the batch of the messages that failed."""
    cloud.lambdas.logs.clear()
    records = [
        {
            "messageId": str(n),
            "eventSourceARN": ARN + queue,
            "attributes": {"MessageGroupId": groups[n]} if groups else {},
            "body": body if isinstance(body, str) else json.dumps(body),
        }
        for n, body in enumerate(bodies)
    ]
    return [int(each["itemIdentifier"]) for each in cloud.invoke("api", {"Records": records})["batchItemFailures"]]


def logged(cloud, event, field):
    return [line[field] for line in cloud.logs if line.get("event") == event]


def started(cloud, key):
    return bool(cloud.client().request("GET", "/runs", query={"workflow": "bill", "key": key})["runs"])


def test_a_message_is_a_start_and_a_duplicate_succeeds(cloud):
    assert (
        deliver(cloud, bill(7, amount=5, message="Pay"), bill("7b", message={"a": 1}), bill(7, amount=5, message="Pay"))
        == []
    )
    first, second, again = map(cloud.attach, logged(cloud, "message_taken", "run_id"))
    assert (first.key, first.state, first.result, first.principal) == (
        "7",
        bill(7, amount=5),
        "Pay",
        "sqs.amazonaws.com",
    )
    assert (second.result, again.run_id) == ('{"a":1}', first.run_id)


def test_a_run_that_someone_else_started_is_a_duplicate_too(cloud):
    cloud.client("ann").request("POST", "/runs", {"workflow": "bill", "key": "anns", "context": bill("anns")})
    assert deliver(cloud, bill("anns")) == []


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("hush {", "invalid_json"),
        ("", "invalid_json"),
        ('["hush"]', "invalid_request"),
        ('{"hush": 1, "hush": 2}', "invalid_json"),
        ('{"amount": 12345678901234567.89}', "invalid_request"),
        ({"note": "hush"}, "invalid_key"),
        *((bill(key), "invalid_key") for key in (None, " ", True, 1.5, ["hush"], "hush" * 100)),
        ({"invoice": [{"id": "hush"}, {"id": "b"}]}, "invalid_key"),
        (bill("hush", amount="hush"), "invalid_state"),
        (bill("hush", message=" "), "invalid_message"),
        (bill("hush", files=[{"hush": 1}]), "invalid_files"),
        (bill("hush", files=[{"bucket": "hush", "key": "hush"}]), "file_forbidden"),
        (bill("good", amount=2), "key_in_use"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_message_fails_alone_and_only_its_code_is_logged(cloud, body, code):
    assert deliver(cloud, bill("good"), body, bill("fine")) == [1]
    assert logged(cloud, "message_refused", "code") == [code]
    assert "hush" not in json.dumps(cloud.logs)
    assert not started(cloud, "hush")


def test_a_fifo_queue_holds_back_the_rest_of_a_failed_group(cloud):
    bodies = bill("a1"), "bad", bill("b1"), bill("a3")
    assert deliver(cloud, *bodies, queue="bills.fifo", groups="aaba") == [1, 3]
    assert [started(cloud, key) for key in ("a1", "b1", "a3")] == [True, True, False]
    assert deliver(cloud, *bodies, groups="aaba") == [1], "a standard queue's groups have no order"


def test_a_fault_of_aws_fails_one_message(cloud):
    cloud.faults.reset()
    cloud.faults.inject("throttle", Point("api", "PutItem journal"))
    assert deliver(cloud, bill("f1"), bill("f2")) == [0]
    assert deliver(cloud, bill("f1")) == []


def test_a_slow_batch_gives_back_what_it_has_not_begun(cloud, monkeypatch):
    def slowly(key):
        cloud.advance(11)
        return str(key)

    monkeypatch.setattr("stepward.api.events._key_text", slowly)
    assert deliver(cloud, *map(bill, ("s1", "s2", "s3", "s4"))) == [2, 3]


def test_without_a_key_the_messages_id_is_the_key(cloud):
    event = json.loads((REPO / "events/lambda/sqs_start.json").read_text())
    (record,) = event["Records"]
    event["Records"] = [record, record, {**record, "messageId": "another"}]
    cloud.lambdas.logs.clear()
    assert cloud.invoke("api", event) == {"batchItemFailures": []}
    first, again, other = logged(cloud, "message_taken", "run_id")
    assert first == again != other
    assert "key" not in cloud.attach(first)


def test_an_unknown_queue_starts_nothing(cloud):
    assert deliver(cloud, bill("stray"), queue="stray") == [0]
    assert logged(cloud, "message_refused", "code") == ["unknown_queue"]


def event(cloud, event_id, **start):
    return cloud.invoke("api", {"start": {"workflow": "bill", "message": {"a": 1}, "key": event_id, **start}})


def test_two_events_with_one_business_key_start_one_run(cloud):
    assert (
        event(cloud, "e1", business_key=12)
        == event(cloud, "e2", business_key="12")
        == {"run_id": run_id_of("bill", "12")}
    )


@pytest.mark.parametrize("key", [None, "", {}])
def test_an_event_that_lacks_its_business_key_fails(cloud, key):
    cloud.lambdas.logs.clear()
    with pytest.raises(StepInterrupted):
        event(cloud, "e3", business_key=key)
    assert logged(cloud, "event_refused", "code") == ["invalid_key"]


def test_a_key_stays_taken_after_retention_has_deleted_its_run(cloud):
    run = cloud.attach(event(cloud, "e4", business_key="old")["run_id"])
    cloud.sweep()
    cloud.advance(31 * 24 * 3600)
    cloud.sweep()
    with refused(404):
        cloud.client().get(run.run_id)
    with refused(409, "key_in_use", match="deleted"):
        cloud.client().request("POST", "/runs", {"workflow": "bill", "key": "old"})
