"""Where each Lambda's requests reach moto: they are counted here, and injected faults happen here."""

import json
from collections.abc import Callable
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError
from moto.core.botocore_stubber import MockRawResponse

from stepward.storage.tables import TABLES
from stepward_infra.local import meter
from stepward_infra.local.faults import Crash, Faults
from stepward_infra.local.lambdas import Invocation, Lambdas, current
from stepward_infra.local.resources import PREFIX

_WRITES = ("Put", "Update", "Delete", "BatchWrite", "TransactWrite", "StartExecution", "SendTask", "GenerateDataKey")
_THROTTLED = {
    "dynamodb": (400, '{"__type": "ThrottlingException", "message": "Rate exceeded"}'),
    "s3": (503, "<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>"),
}


class Boundary:
    def __init__(self, lambdas: Lambdas, faults: Faults, token_used: Callable[[str], None]) -> None:
        self._lambdas, self._faults, self._token_used = lambdas, faults, token_used

    def __call__(self, service: str, operation: str, request: Any, send: Callable[[], Any]) -> Any:
        invocation = current.get()
        body = json.loads(request.body) if service in ("dynamodb", "sfn") else {}
        table = meter.table_of(body)

        def deliver() -> Any:
            if operation.startswith("SendTask"):
                self._token_used(body["taskToken"])
            return self._counted(invocation, service, operation, request, body, send) if invocation else send()

        if invocation is None or invocation.polling:
            return deliver()
        if invocation.dead:
            raise Crash
        if not operation.startswith(_WRITES):
            return deliver()
        return self._write(invocation, f"{operation} {table.removeprefix(PREFIX)}".strip(), service, request, deliver)

    def _write(self, invocation: Invocation, name: str, service: str, request: Any, deliver: Callable[[], Any]) -> Any:
        repeated = "attempt=1" not in _header(request, "amz-sdk-request")  # boto3's own retry is the same write
        fault = (
            ("throttle" if invocation.throttled == name else None)
            if repeated
            else self._faults.at(invocation.function, name)
        )
        invocation.throttled = name if fault == "throttle" else ""
        if fault == "throttle":
            status, text = _THROTTLED.get(service, _THROTTLED["dynamodb"])
            return AWSResponse(request.url, status, {}, MockRawResponse(text))
        if fault == "before":
            invocation.die()
        if fault == "timeout":
            self._lambdas.stall(invocation)
        response = deliver()
        if fault == "after":
            invocation.die()
        if fault == "lost_reply":
            raise ConnectionClosedError(endpoint_url=request.url)
        return response

    def _counted(
        self, invocation: Invocation, service: str, operation: str, request: Any, body: Any, send: Callable[[], Any]
    ) -> Any:
        """Only the kit's own tables and buckets count."""
        table = meter.table_of(body)
        if service == "dynamodb" and table.startswith(PREFIX):
            return meter.dynamodb(invocation.usage, operation, body, send, TABLES[table.removeprefix(PREFIX)].indexes)
        if service == "s3" and PREFIX in request.url:
            return meter.s3(invocation.usage, operation, request, send)
        return send()


def _header(request: Any, name: str) -> str:
    value = request.headers.get(name, "attempt=1")
    return value.decode() if isinstance(value, bytes) else str(value)
