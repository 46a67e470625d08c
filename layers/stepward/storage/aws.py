"""One Lambda's connection to AWS: its settings, its clients and its clock."""

import json
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import get_session

from stepward.errors import FormatError, StepInterrupted
from stepward.formats import FORMAT, Json, upcast
from stepward.ledger import sha256
from stepward.settings import Settings

#: Text above this goes to S3. Twenty records, each with a body and one with a snapshot, fit one page of a Query.
INLINE_BYTES = 32 * 1024
#: S3 tells a role that may not list the bucket that a missing object is denied.
MISSING = ("NoSuchKey", "AccessDenied")

# Our requests are built by our own code, and checking them again costs a tenth of a step's CPU.
_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 4},
    connect_timeout=3,
    read_timeout=20,
    parameter_validation=False,
)
# Left to itself boto3 presigns with Signature Version 2, which new buckets refuse, and for a host that redirects.
_PRESIGNING = Config(signature_version="s3v4", s3={"addressing_style": "virtual"})


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def encode(values: Json) -> Json:
    """Flat values -> DynamoDB attributes."""
    return {name: _attribute(value) for name, value in values.items()}


def _attribute(value: Any) -> Json:
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bytes):
        return {"B": value}
    return {"NULL": True} if value is None else {"N": str(value)}


def decode(item: Json) -> Json:
    return {name: _value(attribute) for name, attribute in item.items()}


def _value(attribute: Json) -> Any:
    ((kind, value),) = attribute.items()
    if kind == "N":
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return None if kind == "NULL" else value


class _LeanSession:
    """Makes the same clients as boto3's, without the resources and the transfer manager that boto3 loads."""

    def __init__(self) -> None:
        self.client = get_session().create_client


class Aws:
    def __init__(self, settings: Settings, *, session: Any = None, clock: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.now = clock
        self._session = session or _LeanSession()
        self._clients: dict[str, Any] = {}

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self._session.client(service, config=_CONFIG)
        return self._clients[service]

    @cached_property
    def presigner(self) -> Any:
        """An S3 client that only signs."""
        return self._session.client("s3", config=_PRESIGNING)

    def put_object(self, key: str, data: bytes) -> None:
        self.client("s3").put_object(Bucket=self.settings.bucket, Key=key, Body=data)

    def get_object(self, key: str, most: int | None = None) -> bytes:
        response = self.client("s3").get_object(Bucket=self.settings.bucket, Key=key)
        if most is not None and response["ContentLength"] > most:
            response["Body"].close()
            raise FormatError(f"the object {key} is larger than {most} bytes")
        data: bytes = response["Body"].read()
        return data

    def find_object(self, key: str) -> bytes | None:
        try:
            return self.get_object(key)
        except ClientError as error:
            if error_code(error) not in MISSING:
                raise
            return None

    def versions(self, bucket: str, prefix: str) -> Iterator[dict[str, str]]:
        """Each version and delete marker under a prefix, as the arguments that name it to S3."""
        for page in self.client("s3").get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix):
            for each in (*page.get("Versions", ()), *page.get("DeleteMarkers", ())):
                yield {"Bucket": bucket, "Key": each["Key"], "VersionId": each["VersionId"]}

    def get_range(self, key: str, start: int, size: int) -> tuple[bytes, int]:
        """Part of an object, which is empty past its end, and the size of the whole."""
        request = {"Bucket": self.settings.bucket, "Key": key, "Range": f"bytes={start}-{start + size - 1}"}
        try:
            response = self.client("s3").get_object(**request)
        except ClientError as error:
            if error_code(error) != "InvalidRange":
                raise
            return b"", start
        return response["Body"].read(), int(response["ContentRange"].rpartition("/")[2])

    def spill(self, name: str, data: str | bytes, prefix: str) -> Json:
        """The attribute that holds `data`: itself, or `<name>_key` for an S3 object that is named by its hash."""
        raw = data.encode() if isinstance(data, str) else data
        if len(raw) <= INLINE_BYTES:
            return {name: data}
        key = f"{prefix}/{sha256(raw)}"
        self.put_object(key, raw)
        return {f"{name}_key": key}

    def unspill(self, name: str, item: Json, most: int | None = None) -> Any:
        if name in item:
            return item[name]
        key = item[f"{name}_key"]
        data = self.get_object(key, most)
        if not key.endswith(sha256(data)):
            raise FormatError(f"the object {key} does not match its hash")
        return data

    def invoke(self, function: str, payload: Json) -> Any:
        response = self.client("lambda").invoke(FunctionName=function, Payload=json.dumps(payload).encode())
        if response.get("FunctionError"):
            raise StepInterrupted(f"{function} failed")
        return json.loads(response["Payload"].read())


@dataclass(frozen=True)
class Write:
    """Part of a transaction: an item to put, or the key of one to `change` or that it `deletes`."""

    item: Json
    condition: str = ""
    values: Json | None = None
    change: str = ""
    deletes: bool = False


def _conditional(condition: str, values: Json | None) -> Json:
    request: Json = {"ConditionExpression": condition} if condition else {}
    return request | ({"ExpressionAttributeValues": encode({f":{k}": v for k, v in values.items()})} if values else {})


class Table:
    """Reads are consistent. A write with a condition returns None or False if the condition failed.

    Items are upcast as `kind`. Without one, that is left to the caller, who has something to check first.
    """

    def __init__(self, aws: Aws, name: str, kind: str | None) -> None:
        self._aws, self.name, self._kind = aws, name, kind

    def _call(self, operation: str, condition: str = "", values: Json | None = None, **request: Any) -> Json | None:
        request |= _conditional(condition, values)
        try:
            response: Json = getattr(self._aws.client("dynamodb"), operation)(TableName=self.name, **request)
        except ClientError as error:
            if error_code(error) == "ConditionalCheckFailedException":
                return None
            raise
        return response

    def _read(self, item: Json) -> Json:
        values = decode(item)
        return upcast(self._kind, values) if self._kind else values

    def get(self, **key: Any) -> Json | None:
        item = (self._call("get_item", Key=encode(key), ConsistentRead=True) or {}).get("Item")
        return self._read(item) if item else None

    def get_many(self, keys: list[Json]) -> Iterator[Json]:
        waiting = [encode(key) for key in keys]
        while waiting:
            request = {self.name: {"Keys": waiting[:100], "ConsistentRead": True}}
            response = self._aws.client("dynamodb").batch_get_item(RequestItems=request)
            yield from map(self._read, response["Responses"].get(self.name, []))
            waiting = waiting[100:] + response.get("UnprocessedKeys", {}).get(self.name, {}).get("Keys", [])

    def put(self, item: Json, condition: str = "", values: Json | None = None) -> bool:
        return self._call("put_item", condition, values, Item=encode({"v": FORMAT, **item})) is not None

    def update(self, key: Json, change: str, condition: str, values: Json, *, returning: bool = False) -> Json | None:
        request = {"Key": encode(key), "UpdateExpression": change, "ReturnValues": "ALL_NEW" if returning else "NONE"}
        response = self._call("update_item", condition, values, **request)
        return None if response is None else self._read(response["Attributes"]) if returning else {}

    def transact(self, writes: list[Write]) -> bool:
        """All or none. False also if another transaction was at one of the items."""
        items = []
        for each in writes:
            shared = {"TableName": self.name, **_conditional(each.condition, each.values)}
            if each.deletes:
                items.append({"Delete": {**shared, "Key": encode(each.item)}})
            elif each.change:
                items.append({"Update": {**shared, "Key": encode(each.item), "UpdateExpression": each.change}})
            else:
                items.append({"Put": {**shared, "Item": encode({"v": FORMAT, **each.item})}})
        try:
            self._aws.client("dynamodb").transact_write_items(TransactItems=items)
        except ClientError as error:
            reasons = {each.get("Code") for each in error.response.get("CancellationReasons", ())}
            if reasons & {"ConditionalCheckFailed", "TransactionConflict"}:
                return False
            raise
        return True

    def delete(self, key: Json, condition: str = "", values: Json | None = None) -> bool:
        return self._call("delete_item", condition, values, Key=encode(key)) is not None

    def query(
        self,
        keys: str,
        values: Json,
        *,
        index: str = "",
        newest_first: bool = False,
        page: int = 0,
        only: Collection[str] = (),
    ) -> Iterator[Json]:
        """Items in key order. A further page is fetched only if the caller reads on."""
        request: Json = {"KeyConditionExpression": keys, "ScanIndexForward": not newest_first}
        request |= {"IndexName": index} if index else {"ConsistentRead": True}
        request |= {"Limit": page} if page else {}
        request |= {"ProjectionExpression": ", ".join(("v", *only))} if only else {}
        while True:
            response = self._call("query", "", values, **request) or {}
            yield from map(self._read, response["Items"])
            if "LastEvaluatedKey" not in response:
                return
            request["ExclusiveStartKey"] = response["LastEvaluatedKey"]
