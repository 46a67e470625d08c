"""Stands in for S3 at a presigned URL. moto would store any form, whatever its policy says."""

import base64
import json
from collections.abc import Callable
from email.parser import BytesParser
from email.policy import HTTP
from typing import Any

from stepward.formats import Json, dumps
from stepward.storage.files import URL_SECONDS
from stepward_infra.local.moto_patches import SharedClients
from stepward_infra.loopback import Answer, App

_PATH = "/uploads"
_METADATA = "x-amz-meta-"


class Uploads:
    """It takes only a form that the API gave out, unchanged, in time, and with a file of a size that it allows."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._expiries: dict[frozenset[tuple[str, str]], float] = {}

    def note(self, method: str, target: str, answer: Answer) -> None:
        if slot := _slot(method, target, answer):
            self._expiries[frozenset(slot["fields"].items())] = self._clock() + URL_SECONDS

    def receive(self, headers: dict[str, str], body: bytes) -> Answer:
        parts = _form(headers, body)
        content = parts.pop("file", None)
        fields = {name: value.decode(errors="replace") for name, value in parts.items()}
        if content is None:
            return _error(400, "MalformedPOSTRequest")
        if self._clock() >= self._expiries.get(frozenset(fields.items()), 0):
            return _error(403, "AccessDenied")
        conditions = json.loads(base64.b64decode(fields["policy"]))["conditions"]
        least, most = next(each[1:] for each in conditions if "content-length-range" in each)
        if not least <= len(content) <= most:
            return _error(400, "EntityTooLarge" if len(content) > most else "EntityTooSmall")
        bucket = next(each["bucket"] for each in conditions if "bucket" in each)
        named = {name.removeprefix(_METADATA): value for name, value in fields.items() if name.startswith(_METADATA)}
        SharedClients().client("s3").put_object(Bucket=bucket, Key=fields["key"], Body=content, Metadata=named)
        return 204, {}, b""

    def served(self, api: App, url: str) -> App:
        """The API for other processes, which cannot reach moto: they are told to upload to this server, at `url`."""

        def app(method: str, target: str, headers: dict[str, str], body: bytes) -> Answer:
            if (method, target) == ("POST", _PATH):
                return self.receive(headers, body)
            answer = api(method, target, headers, body)
            slot = _slot(method, target, answer)
            return (*answer[:2], dumps({**slot, "url": url + _PATH}).encode()) if slot else answer

        return app


def _slot(method: str, target: str, answer: Answer) -> Json | None:
    given = (method, target.partition("?")[0].rstrip("/"), answer[0]) == ("POST", "/files", 201)
    return dict(json.loads(answer[2])) if given else None


def _form(headers: dict[str, str], body: bytes) -> dict[str, bytes]:
    """Its fields as far as `file`: S3 ignores any that follow."""
    kind = next((value for name, value in headers.items() if name.lower() == "content-type"), "")
    parts: Any = BytesParser(policy=HTTP).parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + body).iter_parts()
    found = {}
    for part in parts:
        name = str(part.get_param("name", header="Content-Disposition"))
        found[name] = part.get_payload(decode=True) or b""
        if name == "file":
            break
    return found


def _error(status: int, code: str) -> Answer:
    return status, {"Content-Type": "application/xml"}, f"<Error><Code>{code}</Code></Error>".encode()
