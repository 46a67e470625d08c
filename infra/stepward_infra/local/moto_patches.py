"""Every change that we make to moto's internals. `tests/local/test_moto_patches.py` shows why each is needed."""

import copy
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import boto3
from botocore import endpoint
from botocore.config import Config
from botocore.session import Session
from moto import mock_aws
from moto.awslambda_simple.models import LambdaSimpleBackend
from moto.core import responses
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.models import botocore_stubber
from moto.core.serialize import BaseJSONSerializer
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.table import Table
from moto.stepfunctions.parser.asl.component.common.retry import retrier_decl
from moto.stepfunctions.parser.asl.component.state.exec.state_task import lambda_eval_utils
from moto.stepfunctions.parser.asl.utils import json_path
from moto.stepfunctions.responses import StepFunctionResponse

# The parser needs one enum of moto.batch, whose `__init__` loads all of EC2. An empty package stands in meanwhile.
_empty = module_from_spec(find_spec("moto.batch"))  # type: ignore[arg-type]
sys.modules.setdefault("moto.batch", _empty)
try:
    from moto.stepfunctions.parser.asl.parse import asl_parser
    from moto.stepfunctions.parser.backend.execution import Execution
    from moto.stepfunctions.parser.models import StepFunctionsParserBackend
finally:
    if sys.modules["moto.batch"] is _empty:
        del sys.modules["moto.batch"]

REGION = "us-east-1"
ACCOUNT = "123456789012"

#: (service, operation, request, a function that sends it) -> response
Boundary = Callable[[str, str, Any, Callable[[], Any]], Any]
#: (function ARN, payload) -> (payload, whether it is an error)
Invoke = Callable[[str, bytes], tuple[bytes, bool]]
Patch = AbstractContextManager[Any]

_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class SharedClients:
    """Stands in for a boto3 session. Clients are thread-safe and slow to make, so the process has one of each."""

    _lock = threading.Lock()
    _clients: dict[tuple[str, int], Any] = {}

    def client(self, service: str, config: Any = None) -> Any:
        with self._lock:
            if (service, id(config)) not in self._clients:
                self._clients[service, id(config)] = _session().client(service, config=config)
            return self._clients[service, id(config)]


@cache
def _session() -> Any:
    return boto3.Session("testing", "testing", region_name=REGION)


def unmocked_session(profile: str) -> Any:
    """moto answers for every session of the process. This one's requests are really sent."""
    session = Session(profile=profile)
    session.unregister("before-send", botocore_stubber)
    return session


def serialised_requests(boundary: Boundary) -> Patch:
    """moto's conditional writes are not atomic under threads. This is also where requests are counted and broken."""
    send, lock = BotocoreStubber.__call__, threading.RLock()

    def call(stubber: Any, event_name: str, request: Any, **kwargs: Any) -> Any:
        _, service, operation = event_name.split(".")

        def answer() -> Any:
            if service == "lambda":  # lasts as long as the handler does
                return send(stubber, event_name, request, **kwargs)
            with lock:
                return send(stubber, event_name, request, **kwargs)

        return boundary(service, operation, request, answer)

    return patch.object(BotocoreStubber, "__call__", call)


def real_handlers(invoke: Invoke) -> Patch:
    """Without Docker, moto's Lambda only echoes."""

    def call(_backend: Any, function: str, _qualifier: Any, body: Any, _headers: Any, response_headers: Any) -> bytes:
        payload, failed = invoke(function, body if isinstance(body, bytes) else body.encode())
        if failed:
            response_headers["x-amz-function-error"] = "Unhandled"
        return payload

    return patch.object(LambdaSimpleBackend, "invoke", call)


_AS_A_TASK = Config(parameter_validation=False, retries={"total_max_attempts": 1})


def one_lambda_client() -> Patch:
    """moto builds a boto3 client for every Task."""
    return patch.object(lambda_eval_utils, "boto_client_for", lambda **_: SharedClients().client("lambda", _AS_A_TASK))


_PARSE, _PARSING = asl_parser.AmazonStateLanguageParser.parse, threading.Lock()


@lru_cache(maxsize=32)
def _parsed(definition: str) -> tuple[bytes, Any]:
    with _PARSING:
        program, tree = _PARSE(definition)
    return pickle.dumps(program), tree


def parse_once() -> Patch:
    """moto parses the definition again for every execution. Each gets a copy instead, for a program holds state."""

    def parse(definition: str) -> Any:
        program, tree = _parsed(definition)
        return pickle.loads(program), tree

    return patch.object(asl_parser.AmazonStateLanguageParser, "parse", staticmethod(parse))


_cached = cache(cache)  # one cache for each function, which outlasts a cloud


def remembered(module: Any, name: str) -> Patch:
    """moto builds a parser for each JSONPath that it reads, and lists a handler's methods for each request."""
    return patch.object(module, name, _cached(getattr(module, name)))


def plain_attributes() -> Patch:
    """For each attribute of each item, moto looks for all ten DynamoDB types, under several spellings each."""
    search = BaseJSONSerializer._serialize_type_structure

    def serialise(serialiser: Any, into: Any, value: Any, shape: Any, key: str) -> None:
        kinds = list(value) if shape.name == "AttributeValue" and type(value) is dict else []
        if kinds in (["S"], ["N"], ["BOOL"], ["NULL"]):
            into[key] = {kind: each if isinstance(each, bool) else str(each) for kind, each in value.items()}
        elif kinds in (["M"], ["L"]):
            into[key] = {}
            serialiser._serialize(into[key], value[kinds[0]], shape.members[kinds[0]], kinds[0])
        else:
            search(serialiser, into, value, shape, key)

    return patch.object(BaseJSONSerializer, "_serialize_type_structure", serialise)


def query_one_partition() -> Patch:
    """A Query sorts the whole table, so each run would slow every later one."""
    query = Table.query

    def narrowed(table: Any, hash_key: Any, *args: Any, **options: Any) -> Any:
        if not args[6]:  # the name of an index
            table = copy.copy(table)
            table.items = {hash_key: table.items[hash_key]} if hash_key in table.items else {}
        return query(table, hash_key, *args, **options)

    return patch.object(Table, "query", narrowed)


def latest_event() -> Patch:
    """GetExecutionHistory gives every event, oldest first, whatever is asked for."""
    whole = StepFunctionResponse.get_execution_history

    def history(response: Any) -> Any:
        found: Any = whole(response)
        if response._get_param("reverseOrder"):
            found.result["events"] = found.result["events"][::-1][: response._get_param("maxResults")]
        return found

    return patch.object(StepFunctionResponse, "get_execution_history", history)


def no_backoff(waited: list[float]) -> Patch:
    """Retry intervals are noted instead of slept."""
    return patch.object(retrier_decl, "time", SimpleNamespace(sleep=waited.append))


def no_client_backoff() -> Patch:
    """Nor does boto3 sleep before it retries an injected fault."""
    return patch.object(endpoint, "time", SimpleNamespace(sleep=lambda _: None))


def tokens_while_starting() -> Patch:
    """SendTaskSuccess looks in every running execution, and trips over one whose thread has not begun."""
    listed = StepFunctionsParserBackend._get_executions

    def begun(backend: Any, status: Any = None) -> list[Any]:
        return [each for each in listed(backend, status) if each.exec_worker and each.exec_worker.env]

    return patch.object(StepFunctionsParserBackend, "_get_executions", begun)


def stop_while_waiting() -> Patch:
    """StopExecution leaves an execution that waits for a task token RUNNING."""
    stop = Execution.stop

    def stop_and_release(execution: Any, stop_date: Any, error: Any, cause: Any) -> None:
        stop(execution, stop_date, error, cause)
        if env := execution.exec_worker and execution.exec_worker.env:
            for callback in list(env.callback_pool_manager._pool.values()):
                callback._notify_event.set()

    return patch.object(Execution, "stop", stop_and_release)


@contextmanager
def emulator(boundary: Boundary, invoke: Invoke, backoffs: list[float], more: Iterable[Patch]) -> Iterator[None]:
    """While this is open, no boto3 client but an `unmocked_session`'s can find or reach a real account."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(_ENVIRONMENT)
        logging.getLogger("moto.stepfunctions").setLevel(logging.CRITICAL)  # it warns of every error that is caught
        stack.enter_context(
            mock_aws(config={"stepfunctions": {"execute_state_machine": True}, "lambda": {"use_docker": False}})
        )
        for each in (
            *(serialised_requests(boundary), real_handlers(invoke), tokens_while_starting(), stop_while_waiting()),
            *(no_backoff(backoffs), no_client_backoff(), one_lambda_client(), parse_once(), query_one_partition()),
            *(remembered(json_path, "parse"), remembered(responses, "method_names_from_class"), plain_attributes()),
            *(latest_event(), *more),
        ):
            stack.enter_context(each)
        yield


def stored_item(table: str, key: dict[str, Any]) -> dict[str, Any]:
    """An item as it is now, without a request, for working out what a write costs."""
    item = dynamodb_backends[ACCOUNT][REGION].get_item(table, key)
    return dict(item.to_json()["Attributes"]) if item else {}
