"""The Powertools resolver, with checks on what reaches it and RFC 9457 documents for what goes wrong."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from http import HTTPStatus
from operator import or_
from typing import Any
from urllib.parse import parse_qsl

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.event_handler.exceptions import NotFoundError
from aws_lambda_powertools.event_handler.openapi.exceptions import RequestValidationError
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from pydantic import ConfigDict, TypeAdapter

from stepward import __version__, limits, trace
from stepward.api.callers import Caller, identify
from stepward.errors import FormatError, Refusal
from stepward.formats import Json, dumps
from stepward.journal.history import excerpt
from stepward.settings import Settings
from stepward.values.hints import dotted, render_errors
from stepward.values.jsontext import Inexact, TooDeep, read_json
from stepward.views import responses

Reply = Response[Any]

_LAMBDA_BYTES = 6_000_000
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def reply(body: Mapping[str, object], status: int = 200, content_type: str = "application/json") -> Reply:
    """Routes keep their answers small. Should one fail to, Lambda's own refusal would be a 500 that names no cause."""
    text = dumps(body)
    if len(text) > _LAMBDA_BYTES // 14 and len(json.dumps(text)) > _LAMBDA_BYTES:
        return problem(413, "answer_too_large", "the answer is larger than a Lambda may send: ask for less at once")
    return Response(status, content_type, text, dict(_HEADERS))


def problem(status: int, code: str, detail: str, **more: object) -> Reply:
    body = {"type": f"urn:stepward:{code}", "title": HTTPStatus(status).phrase, "status": status, "code": code}
    return reply({**body, "detail": excerpt(detail), **more}, status, "application/problem+json")


class Resolver(APIGatewayHttpResolver):
    def __init__(self, settings: Settings) -> None:
        super().__init__(enable_validation=True)
        self._settings = settings
        #: For the OpenAPI document: (method, path) -> the status and the name of the response's shape.
        self._shapes: dict[tuple[str, str], tuple[int, str]] = {}
        self.exception_handler([NotFoundError, RequestValidationError, Exception])(self._problem)

    def endpoint(self, method: str, path: str, shape: str, status: int = 200) -> Callable[[Any], Any]:
        """Declare a route. Its function's docstring is the summary."""
        self._shapes[method.lower(), path.replace("<", "{").replace(">", "}")] = status, shape
        return lambda function: self.route(path, method, summary=function.__doc__, operation_id=function.__name__)(
            function
        )

    @property
    def caller(self) -> Caller:
        return identify(self.current_event.raw_event, self._settings)

    def answer(self, event: Json) -> Json:
        event = {**event, "headers": {name.lower(): value for name, value in (event.get("headers") or {}).items()}}
        # Powertools keeps these on its class. On the instance, two resolvers can share a process.
        self.current_event, self.context, self.processed_stack_frames = APIGatewayProxyEventV2(event), {}, []
        try:
            event |= {"body": _json_body(event), "isBase64Encoded": False}
        except Refusal as refusal:
            return self._response_builder_class(self._problem(refusal)).build(self.current_event)
        event["headers"]["content-type"] = "application/json"
        return self.resolve(event, None)  # type: ignore[arg-type]

    def _problem(self, error: Exception) -> Reply:
        if isinstance(error, Refusal):
            return problem(error.status, error.code, str(error), **error.more)
        if isinstance(error, NotFoundError):
            return problem(404, "not_found", "there is no such route: see /openapi.json")
        if isinstance(error, RequestValidationError):
            faults = render_errors(error.errors(), place=lambda each: dotted(each["loc"][1:])[:80] or "body")
            return problem(422, "invalid_request", faults)
        trace.log_exception(self._settings.service, "request_failed", "", error)
        if isinstance(error, FormatError):
            return problem(409, "unreadable", str(error))
        return problem(503, "unavailable", "the request may or may not have been stored: send it again")

    def openapi(self) -> Json:
        document: Json = json.loads(self.get_openapi_json_schema(title="Stepward", version=__version__))
        names = sorted({"Problem", *(shape for _, shape in self._shapes.values() if shape)})
        reference = "#/components/schemas/{model}"
        shapes: Any = reduce(or_, (getattr(responses, name) for name in names))
        schemas = TypeAdapter(shapes, config=ConfigDict(use_attribute_docstrings=True)).json_schema(
            ref_template=reference
        )
        kept = {name: each for name, each in document["components"]["schemas"].items() if "ValidationError" not in name}
        document["components"]["schemas"] = kept | schemas["$defs"]

        def content(kind: str, shape: str) -> Json:
            schema = {"$ref": reference.format(model=shape)} if shape else {"type": "object"}
            return {"description": shape or "This document", "content": {kind: {"schema": schema}}}

        for (method, path), (status, shape) in self._shapes.items():
            answers = {
                str(status): content("application/json", shape),
                "default": content("application/problem+json", "Problem"),
            }
            document["paths"][path][method]["responses"] = answers
        return document


def _json_body(event: Json) -> str:
    """Any body is read as JSON, whatever its Content-Type, except the form that a callback's page posts."""
    body = event.get("body") or ""
    with _reading():
        raw = base64.b64decode(body) if event.get("isBase64Encoded") else body.encode()
        if len(raw) > limits.REQUEST_BYTES:
            raise Refusal(413, "too_large", f"a request body may be {limits.REQUEST_BYTES} bytes at most")
        if event["rawPath"].startswith("/callbacks/") and raw[:1].isalpha() and b"=" in raw:
            return dumps(dict(parse_qsl(raw.decode())))
    return dumps(json_object(raw) if raw.strip() else {})


def json_object(text: str | bytes) -> Json:
    with _reading():
        data = read_json(text)
    if not isinstance(data, dict):
        raise Refusal(422, "invalid_request", "body: must be a JSON object")
    return data


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except TooDeep:
        raise Refusal(422, "invalid_request", f"body: may nest {limits.NESTING} deep at most") from None
    except Inexact as error:
        raise Refusal(422, "invalid_request", f"body: {error}") from None
    except ValueError as error:
        reason = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise Refusal(400, "invalid_json", f"the body is not valid JSON: {reason}") from None
