"""Stands in for API Gateway and its authorizer. It gives every right, and takes the caller from headers."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from stepward.api.callers import ALL_TENANTS, RIGHTS
from stepward.api.claims import words
from stepward.formats import Json
from stepward.tenants import from_header

DEFAULT_PRINCIPAL = "user"
TENANT_CLAIM = "stepward:tenant"


def http_event(
    method: str, target: str, headers: dict[str, str], body: bytes, groups: Callable[[str], list[str]]
) -> Json:
    """A payload of format 2.0. `groups` gives the groups of a caller who names none, from the path."""
    url, headers = urlsplit(target), {name.lower(): value for name, value in headers.items()}
    query = parse_qs(url.query, keep_blank_values=True)
    context: Json = {"stage": "$default", "http": {"method": method, "path": url.path}}
    if not url.path.startswith("/callbacks/"):
        is_vote, named = method == "POST" and url.path.startswith("/approvals/"), headers.get("x-stepward-groups")
        claims: Json = {
            # By default a voter is not the one who started the run, who could not approve it.
            "sub": headers.get("x-stepward-principal") or ("approver" if is_vote else DEFAULT_PRINCIPAL),
            "cognito:groups": named.split(",") if named is not None else groups(url.path) if is_vote else [],
        }
        claims |= _claims(headers.get("x-stepward-claims", "{}"))
        rights = headers.get("x-stepward-rights", ",".join(RIGHTS)).split(",")
        scopes = [f"stepward/{right.strip()}" for right in rights]
        if "stepward-tenant" in headers:
            claims[TENANT_CLAIM] = from_header(headers["stepward-tenant"])
        context["authorizer"] = {"jwt": {"claims": claims, "scopes": scopes}}
    return {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": url.path,
        "rawQueryString": url.query,
        "queryStringParameters": {name: ",".join(values) for name, values in query.items()},
        "headers": headers,
        "requestContext": context,
        "body": base64.b64encode(body).decode(),
        "isBase64Encoded": True,
    }


def with_optional_tenant(event: Json) -> Json:
    """The local API has tenants turned on for every project, so a token that names none is not confined."""
    context = event.get("requestContext") or {}
    jwt = (context.get("authorizer") or {}).get("jwt") or {}
    if not (claims := jwt.get("claims")) or TENANT_CLAIM in claims:
        return event
    scopes = [*(jwt.get("scopes") or words(claims.get("scope") or claims.get("scp"))), ALL_TENANTS]
    return {**event, "requestContext": {**context, "authorizer": {"jwt": {**jwt, "scopes": scopes}}}}


def _claims(header: str) -> Json:
    """Without a caller, the API answers 401, as an authorizer does to a token that it cannot read."""
    with suppress(ValueError, RecursionError):
        if isinstance(claims := json.loads(header), dict):
            return claims
    return {"sub": ""}


def http_response(payload: bytes, failed: bool) -> tuple[int, dict[str, str], bytes]:
    if failed:
        return 500, {"Content-Type": "application/json"}, b'{"message": "Internal Server Error"}'
    response = json.loads(payload)
    body = response.get("body") or ""
    return (
        response["statusCode"],
        response["headers"],
        base64.b64decode(body) if response["isBase64Encoded"] else body.encode(),
    )
