"""Each patch is taken away, to show what goes wrong without it. A test here that fails after an upgrade of moto
may mean that its patch can go."""

import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
from jsonpath_ng.ext.parser import ExtendedJsonPathParser
from moto.core.serialize import ResponseSerializer
from moto.dynamodb.models.table import Table
from moto.stepfunctions.parser.asl.component.state.exec.state_task import lambda_eval_utils
from moto.stepfunctions.parser.asl.parse import asl_parser
from moto.stepfunctions.parser.models import StepFunctionsParserBackend

from stepward.storage.aws import Table as KitTable
from stepward.storage.machine import Machine, execution_arn
from stepward_infra.local import moto_patches
from stepward_infra.local.faults import Point
from support.projects import call, race, script, until

FLOW = 'agent = Agent(instructions="Help.", tools=["look", "refund"])'


@pytest.fixture(params=[True, False], ids=["patched", "unpatched"])
def patched(request):
    return request.param


@pytest.fixture
def cloud_where(launch, monkeypatch, patched):
    def opened(name):
        if not patched:
            monkeypatch.setattr(moto_patches, name, lambda *_: nullcontext())
        return launch(flow=FLOW)

    return opened


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(real(*args, **options)) or calls[-1])
    return calls


def test_serialised_requests(cloud_where, patched, monkeypatch):
    cloud, get_item = cloud_where("serialised_requests"), Table.get_item
    table = KitTable(cloud.aws, cloud.aws.settings.index_table, "index")
    together = threading.Barrier(4)

    def read_and_wait(*args, **options):
        item = get_item(*args, **options)
        with suppress(threading.BrokenBarrierError):  # with the patch, the others cannot get this far
            together.wait(0.2 if patched else 60)
        return item

    monkeypatch.setattr(Table, "get_item", read_and_wait)
    assert (sum(race(*[lambda: table.put({"pk": "once"}, "attribute_not_exists(pk)")] * 4)) == 1) == patched


def test_real_handlers(cloud_where, patched):
    event = {"call": {"run_id": "r", "call_id": "c"}}
    assert cloud_where("real_handlers").invoke("tool:look", event) == (None if patched else event)


def test_one_lambda_client(cloud_where, patched, monkeypatch):
    built = counted(monkeypatch, lambda_eval_utils, "boto_client_for")
    cloud_where("one_lambda_client").run(script("Hi."))
    assert len(built) == (0 if patched else 5)


def test_parse_once(cloud_where, patched, monkeypatch):
    cloud = cloud_where("parse_once")
    parsed = counted(monkeypatch, asl_parser, "ASLLexer")
    cloud.run(script("Hi."))
    assert len(parsed) == (0 if patched else 2)


def test_remembered(cloud_where, patched, monkeypatch):
    cloud = cloud_where("remembered")
    cloud.run(script("Hi."))
    built = counted(monkeypatch, ExtendedJsonPathParser, "__init__")
    cloud.run(script("Hi."))
    assert (built == []) == patched


def test_plain_attributes(cloud_where, patched, monkeypatch):
    cloud = cloud_where("plain_attributes")
    client, table = cloud.aws.client("dynamodb"), cloud.aws.settings.index_table
    item = {"pk": {"S": "k"}, "empty": {"S": ""}, "n": {"N": "1.5"}, "b": {"B": b"\0"}, "l": {"L": [{"S": "x"}]}}
    item["m"] = {"M": {"no": {"BOOL": False}, "null": {"NULL": True}, "none": {"L": []}, "empty": {"M": {}}}}
    client.put_item(TableName=table, Item=item)
    sought = counted(monkeypatch, ResponseSerializer, "get_value")
    assert client.get_item(TableName=table, Key={"pk": item["pk"]})["Item"] == item
    assert len(sought) == 2 + 10 * (1 if patched else 11)


def test_ec2_is_loaded_only_for_whoever_uses_batch():
    code = """
import sys, stepward_infra.local.moto_patches
assert "moto.ec2" not in sys.modules
from moto.batch import batch_backends
assert "moto.ec2" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_query_one_partition(cloud_where, patched, monkeypatch):
    cloud = cloud_where("query_one_partition")
    cloud.run(script("Hi."))
    walked = counted(monkeypatch, Table, "all_items")
    cloud.time.load("another")
    assert sum(map(len, walked)) == (0 if patched else 5)


@pytest.mark.parametrize(
    ("name", "point"), [("no_backoff", Point("model")), ("no_client_backoff", Point("model", "PutItem grants"))]
)
def test_no_sleeping(cloud_where, patched, monkeypatch, name, point):
    sleepers, sleep = [], time.sleep

    def noted(seconds):
        sleepers.append(threading.current_thread())
        sleep(0.001)

    cloud = cloud_where(name)
    monkeypatch.setattr(time, "sleep", noted)
    cloud.faults.inject("throttle", point)
    assert cloud.run(script("Hi.")).status == "completed"
    assert (set(sleepers) <= {threading.current_thread()}) == patched


def test_tokens_while_starting(patched):
    backend = StepFunctionsParserBackend("us-east-1", "123456789012")
    starting = SimpleNamespace(status="RUNNING", exec_worker=SimpleNamespace(env=None))
    backend.state_machines.append(SimpleNamespace(executions=[starting]))
    with moto_patches.tokens_while_starting() if patched else nullcontext(), pytest.raises(Exception) as caught:
        backend.send_task_success("token", "{}")
    assert caught.type.__name__ == ("InvalidToken" if patched else "AttributeError")


def test_stop_while_waiting(cloud_where, patched):
    cloud = cloud_where("stop_while_waiting")
    run = cloud.time.load(cloud.run(script(call("refund", amount=1))).run_id)
    cloud.aws.client("stepfunctions").stop_execution(executionArn=execution_arn(run))
    if patched:
        until(lambda: Machine(cloud.aws).status(run) != "RUNNING")
    else:
        time.sleep(0.5)
        assert Machine(cloud.aws).status(run) == "RUNNING"
