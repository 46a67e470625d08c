"""`Client`: the HTTP API from Python, with signing and safe retries."""

# The API declares what each route answers, and `request` does not check it again.
# mypy: warn-return-any=False

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote, urlencode, urlsplit

from stepward import limits, tenants
from stepward.errors import InvalidValue, StepwardError
from stepward.formats import Json, dumps
from stepward.ledger import Record
from stepward.media import media_type_of
from stepward.values.plain import plain
from stepward.views import responses

#: (method, path with its query, headers, body) -> (status, body)
Transport = Callable[[str, str, dict[str, str], bytes], tuple[int, bytes]]
#: A file's path, or what the API takes: {"bucket": ..., "key": ...}, or the {"file_id": ...} that `upload` gave.
FileSource = str | os.PathLike[str] | Mapping[str, str]

_ATTEMPTS = 4
_PASSING = (0, 429, 500, 502, 503, 504)


class ApiError(StepwardError):
    """The API refused a request, or could not be reached, in which case `status` is 0.

    If the request came too late, `outcome` says what happened instead.
    """

    def __init__(self, status: int, code: str, detail: str, outcome: Json | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.outcome = outcome


class Left(TypedDict):
    """A run that could not be deleted, and the API's refusal."""

    run_id: str
    code: str
    detail: str


class Deletions(TypedDict):
    deletions: list[responses.Deleting]
    left: list[Left]


class Client:
    """Methods return the API's JSON as plain dicts, typed in `stepward.views.responses`, and raise `ApiError`.

    Args:
        url: The API's address. Requests are signed with the boto3 session's credentials, unless it is on loopback.
        token: A JWT, or a function that returns one, to send instead of a signature.
        on_behalf_of: The user that a backend with the right `delegate` acts for.
        principal: Who to act as on `stepward dev`. A deployed API ignores it.
        tenant: The tenant to act within, for a caller that is confined to none. On `stepward dev`, the caller's own.
        storage: Sends uploads, as `transport` sends the API's requests. It is given a whole URL, and no credentials.

    Example:
        client = Client("https://abc123.execute-api.eu-west-1.amazonaws.com")
        run = client.wait(client.start("support", "Refund order A-1001")["run_id"])
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | Callable[[], str] | None = None,
        on_behalf_of: str | None = None,
        principal: str | None = None,
        session: Any = None,
        region: str | None = None,
        headers: Mapping[str, str] | None = None,
        transport: Transport | None = None,
        storage: Transport | None = None,
        tenant: str | None = None,
    ) -> None:
        self.url, self.tenant = url.rstrip("/"), tenant
        self._token, self._session, self._region = token, session, region
        named = {"On-Behalf-Of": on_behalf_of, "X-Stepward-Principal": principal}
        self._headers = {name: value for name, value in named.items() if value} | dict(headers or {})
        self._transport, self._storage = transport or self._http, storage or self._unsigned
        self._pool: Any = None

    def start(
        self,
        workflow: str,
        message: str | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        breakpoints: Sequence[str] = (),
        idempotency_key: str | None = None,
        key: str | None = None,
        files: Sequence[FileSource] = (),
    ) -> responses.Run:
        """A workflow has at most one run with a business `key`, whoever asks. Paths in `files` are uploaded first."""
        body = {"workflow": workflow, "message": message, "context": context, "breakpoints": list(breakpoints) or None}
        more = {"key": key, "files": self._attached(files)}
        return self.request("POST", "/runs", {**body, **more}, key=idempotency_key or uuid.uuid4().hex)

    def upload(self, path: str | os.PathLike[str]) -> dict[str, str]:
        """Upload a PDF or an image, for the `files` of a start or a message.

        Raises:
            InvalidValue: The file cannot be read, is too large, or is of another type.
        """
        return self._upload(*_read(Path(path)))

    def find(self, workflow: str, key: str) -> responses.Run | None:
        """The run with this business key, if there is one that the caller may see."""
        found = next(self.runs(workflow=workflow, key=key), None)
        return found and self.get(found["run_id"])

    def get(self, run_id: str, *, wait: float | None = None, at: int | None = None) -> responses.Run:
        return self.request("GET", _run(run_id), query={"wait": wait, "at": at})

    def wait(self, run_id: str, timeout: float = 300) -> responses.Run:
        """The run once it has paused or ended, or as it stands after `timeout` seconds."""
        give_up = time.monotonic() + timeout
        while True:
            run = self.get(run_id, wait=round(max(0, min(20, give_up - time.monotonic())), 2))
            if run["status"] != "running" or time.monotonic() >= give_up:
                return run

    def runs(
        self,
        *,
        workflow: str | None = None,
        status: str | None = None,
        paused_for: str | None = None,
        key: str | None = None,
        principal: str | None = None,
    ) -> Iterator[responses.RunSummary]:
        query = {"workflow": workflow, "status": status, "paused_for": paused_for, "key": key, "principal": principal}
        return self._pages("/runs", "runs", "cursor", query)

    def events(self, run_id: str, after: int = -1, *, wait: float | None = None) -> Iterator[Record]:
        """The journal's records, exactly as they were hashed. If there is none yet, it may `wait` some seconds."""
        for record in self._pages(f"{_run(run_id)}/events", "events", "after", {"after": after, "wait": wait}):
            if record["body"] is None:
                record["body"] = "".join(
                    self._pages(f"{_run(run_id)}/events/{record['seq']}/body", "text", "offset", {})
                )
            yield record

    def send(
        self,
        run_id: str,
        message: str | None = None,
        *,
        idempotency_key: str | None = None,
        confirmation_id: str | None = None,
        relayed: bool = False,
        files: Sequence[FileSource] = (),
        answering: int | None = None,
    ) -> responses.Run:
        """A message that is `relayed` comes from an outer agent, and can confirm no call.

        `answering` is the `seq` of the run as the user saw it. If a question has been asked since, this is refused.
        """
        body = {"message": message, "confirmation_id": confirmation_id, "answering": answering}
        key, headers = idempotency_key or uuid.uuid4().hex, {"Stepward-Relayed": "true"} if relayed else {}
        path = f"{_run(run_id)}/messages"
        return self.request("POST", path, {**body, "files": self._attached(files)}, key=key, headers=headers)

    def signal(
        self, run_id: str, name: str, data: Any = None, *, idempotency_key: str | None = None
    ) -> responses.Signalled:
        """Give a run what it does, or will, `wait_for`: a mapping or a model. Returns only `run_id` and `name`."""
        return self._signal(_run(run_id), name, data, {}, idempotency_key)

    def signal_by_key(
        self, workflow: str, key: str, name: str, data: Any = None, *, idempotency_key: str | None = None
    ) -> responses.Signalled:
        """Signal the run that has this business key."""
        return self._signal(f"/workflows/{quote(workflow, safe='')}", name, data, {"key": key}, idempotency_key)

    def approvals(self) -> Iterator[responses.Approval]:
        return self._pages("/approvals", "approvals", "cursor", {})

    def approval(self, approval_id: str) -> responses.Approval:
        """An open approval, with what a list or a run has `truncated`."""
        return self.request("GET", f"/approvals/{quote(approval_id, safe='')}")

    def approve(
        self,
        approval_id: str,
        *,
        args: Mapping[str, Any] | None = None,
        comment: str | None = None,
        ask_rules: bool = False,
    ) -> responses.Voted:
        """With `ask_rules`, changes that the rules reject are refused, where otherwise they would reject the run."""
        body: Json = {"decision": "approve", "args": args, "comment": comment}
        body |= {"ask_rules": True} if ask_rules else {}
        return self.request("POST", f"/approvals/{quote(approval_id, safe='')}", body)

    def outcome(self, approval_id: str) -> responses.Outcome:
        """What has become of an approval, and of its call."""
        return self.request("GET", f"/approvals/{quote(approval_id, safe='')}/outcome")

    def deny(self, approval_id: str, *, comment: str | None = None) -> responses.Voted:
        return self.request(
            "POST", f"/approvals/{quote(approval_id, safe='')}", {"decision": "deny", "comment": comment}
        )

    def resolve(self, run_id: str, call_id: str, *, happened: bool, data: Any = None) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/resolve", {"call_id": call_id, "happened": happened, "data": data})

    def cancel(self, run_id: str, reason: str = "") -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/cancel", {"reason": reason})

    def pause(self, run_id: str, *, before: Sequence[str] | None = None) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/pause", {"before": before})

    def resume(self, run_id: str, *, migrate: bool = False, acknowledge: Sequence[str] = ()) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/resume", {"migrate": migrate, "acknowledge": acknowledge})

    def fork(
        self,
        run_id: str,
        seq: int,
        *,
        state: Mapping[str, Any] | None = None,
        clear: Sequence[str] = (),
        migrate: bool = False,
        acknowledge: Sequence[str] = (),
        idempotency_key: str | None = None,
    ) -> responses.Run:
        body = {"seq": seq, "state": state, "clear": clear, "migrate": migrate, "acknowledge": acknowledge}
        return self.request("POST", f"{_run(run_id)}/fork", body, key=idempotency_key or uuid.uuid4().hex)

    def goto(
        self,
        run_id: str,
        stage: str,
        *,
        force: bool = False,
        note: str = "",
        confirm: bool = False,
        at: str = "",
        acknowledge: Sequence[str] = (),
    ) -> responses.Run:
        options = {"force": force, "note": note, "confirm": confirm, "at": at, "acknowledge": acknowledge}
        given = {name: value for name, value in options.items() if value}
        return self.request("POST", f"{_run(run_id)}/goto", {"stage": stage, **given})

    def report(self, run_id: str, ask: str, *, passed: bool, detail: str = "") -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/reports", {"ask": ask, "passed": passed, "detail": detail})

    def abandon(self, run_id: str) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/abandon")

    def add_checks(self, run_id: str, checks: Sequence[Any], *, basis: Any = None) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/checks", {"checks": checks, "basis": basis})

    def edit_state(
        self, run_id: str, state: Mapping[str, Any] | None = None, *, clear: Sequence[str] = ()
    ) -> responses.Run:
        return self.request("PATCH", f"{_run(run_id)}/state", {"state": state, "clear": clear})

    def reveal(self, run_id: str, tokens: Sequence[str], reason: str = "") -> dict[str, str]:
        return dict(self.request("POST", f"{_run(run_id)}/reveal", {"tokens": tokens, "reason": reason})["values"])

    def erase(self, run_id: str) -> responses.Run:
        return self.request("POST", f"{_run(run_id)}/erase")

    def delete(self, run_id: str, reason: str) -> responses.Deleting:
        """Delete an ended run and its forks. Returns the record of that, with its `status` and what is `unreached`."""
        while True:
            deletion = self.request("POST", f"{_run(run_id)}/delete", {"reason": reason}, key=uuid.uuid4().hex)
            if deletion["status"] != "deleting":
                return deletion

    def delete_principal(self, principal: str, reason: str) -> Deletions:
        """Delete a principal's ended runs. Returns the `deletions`, and the runs that are `left`, each with why.

        Raises:
            InvalidValue: Several tenants have a principal of this name.
        """
        # An API of an earlier release would ignore the filter.
        found = [run for run in self.runs(principal=principal) if run["principal"] == principal]
        if not found:
            self._require_operator()
        if len(whose := {run.get("tenant", "") for run in found}) > 1:
            named = ", ".join(repr(each) if each else "no tenant" for each in sorted(whose))
            fix = "name the tenant, and delete runs with none by their ids" if "" in whose else "name the tenant"
            raise InvalidValue(f"{principal!r} has runs under {named}, who may be different people: {fix}")
        deletions, left, gone = list[responses.Deleting](), list[Left](), set[str]()
        for run_id in (run["run_id"] for run in found if run["run_id"] not in gone):
            try:
                deletions.append(self.delete(run_id, reason))
                gone.update(deletions[-1]["runs"])
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                if error.status == 409:  # a list may still have a run that is gone
                    left.append({"run_id": run_id, "code": error.code, "detail": error.detail})
        return {"deletions": deletions, "left": left}

    def _require_operator(self) -> None:
        """Others may be listed none of a principal's runs. The API tests the right before it looks for a deletion."""
        try:
            self.deletion("none")
        except ApiError as error:
            if error.status != 404:
                raise

    def deletion(self, run_id: str) -> responses.Deletion:
        """Who deleted a run, when and why."""
        return self.request("GET", f"{_run(run_id)}/deletion")

    def keys(self, invariant: str) -> Iterator[responses.Key]:
        """What all runs hold of a `OncePer` or a `Limit`."""
        return self._pages(_keys(invariant), "keys", "cursor", {})

    def free(self, invariant: str, key_id: str, reason: str) -> responses.Key:
        return self.request("POST", f"{_keys(invariant)}/{quote(key_id, safe='')}/free", {"reason": reason})

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Json | None = None,
        key: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Any route. Fields that are None are left out. Only a GET, or a request with a key, is retried."""
        return self._request(method, path, body and _given(body), query or {}, key, headers or {})

    def send_raw(self, method: str, path: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        """One signed request. The status is 0 if there was no answer."""
        within = {} if self.tenant is None else {"Stepward-Tenant": tenants.to_header(self.tenant)}
        return self._transport(method, path, headers | within, body)

    def _request(self, method: str, path: str, body: Any, query: Json, key: str, more: Mapping[str, str]) -> Any:
        text = urlencode(_given(query), quote_via=quote)
        data = b"" if body is None else dumps(plain(body)).encode()
        headers = {**self._headers, "Content-Type": "application/json", **more}
        headers |= {"Idempotency-Key": key} if key else {}
        attempts = _ATTEMPTS if method == "GET" or key else 1
        status, raw = _persisting(attempts, self.send_raw, method, f"{path}?{text}" if text else path, headers, data)
        return parse_answer(status, raw, self.url)

    def _signal(self, target: str, name: str, data: Any, query: Json, key: str | None) -> responses.Signalled:
        """Not through `request`: a None in the data is the sender's."""
        path = f"{target}/signals/{quote(name, safe='')}"
        return self._request("POST", path, {} if data is None else data, query, key or uuid.uuid4().hex, {})

    def _attached(self, files: Sequence[FileSource]) -> list[Mapping[str, str]] | None:
        """Nothing is uploaded until every file has been read."""
        if isinstance(files, str | bytes | os.PathLike | Mapping):
            raise InvalidValue("files: give a list, even of one file")
        files = list(files)
        if not all(isinstance(each, str | os.PathLike | Mapping) for each in files):
            raise InvalidValue('files: each is a path, {"bucket": ..., "key": ...}, or what `upload` returned')
        if len(files) > limits.FILES_IN_MESSAGE:
            raise InvalidValue(f"files: a message may have {limits.FILES_IN_MESSAGE} at most")
        read = [each if isinstance(each, Mapping) else _read(Path(each)) for each in files]
        return [each if isinstance(each, Mapping) else self._upload(*each) for each in read] or None

    def _upload(self, name: str, media_type: str, content: bytes) -> dict[str, str]:
        import urllib3

        asked = {"name": name, "media_type": media_type, "size": len(content)}
        slot = self.request("POST", "/files", asked, key=uuid.uuid4().hex)  # a repeat only leaves a slot unused
        if urlsplit(slot["url"]).scheme != "https" and not is_loopback(slot["url"]):
            raise ApiError(0, "upload_failed", f"{name} was not uploaded: the API gave an address that is not https")
        form, kind = urllib3.encode_multipart_formdata([*slot["fields"].items(), ("file", ("file", content))])
        status, raw = _persisting(_ATTEMPTS, self._storage, "POST", slot["url"], {"Content-Type": kind}, form)
        if not 200 <= status < 300:
            code = re.search(rb"<Code>(\w+)</Code>", raw)  # the rest may quote the signed form
            cause = f"answered {status} {code[1].decode() if code else ''}" if status else "cannot be reached"
            detail = f"{name} was not uploaded: {urlsplit(slot['url']).hostname} {cause}"
            raise ApiError(status, "upload_failed", detail.strip())
        return {"file_id": slot["file_id"]}

    def _pages(self, path: str, field: str, cursor: str, query: Json) -> Iterator[Any]:
        while True:
            page = self.request("GET", path, query=query)
            yield from [page[field]] if isinstance(page[field], str) else page[field]
            if page["next"] is None:
                return
            query = {**query, cursor: page["next"]}

    def _http(self, method: str, path: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        url = self.url + path
        return self._unsigned(method, url, self._authorised(method, url, headers, body), body)

    def _unsigned(self, method: str, url: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        import urllib3

        self._pool = self._pool or urllib3.PoolManager(retries=False, timeout=urllib3.Timeout(connect=5, read=35))
        try:
            response = self._pool.request(method, url, body=body or None, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            return 0, type(error).__name__.encode()
        return response.status, response.data

    def _authorised(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if self._token:
            return {**headers, "Authorization": f"Bearer {self._token() if callable(self._token) else self._token}"}
        if is_loopback(url) and self._session is None:
            return headers
        import boto3
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            self._session = self._session or boto3.Session()
            credentials = self._session.get_credentials()
            frozen = credentials and credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise ApiError(401, "no_credentials", f"your AWS credentials cannot be used: {error}") from None
        in_host = re.search(r"\.execute-api\.([a-z0-9-]+)\.", urlsplit(url).hostname or "")
        region = self._region or (in_host and in_host[1]) or self._session.region_name
        if not frozen or not region:
            raise ApiError(
                401, "no_credentials", f"no AWS {'region' if frozen else 'credentials'} to sign the request with"
            )
        request = AWSRequest(method, url, headers, body)
        SigV4Auth(frozen, "execute-api", region).add_auth(request)
        return dict(request.headers)


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def _read(path: Path) -> tuple[str, str, bytes]:
    """A file's name, media type and bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InvalidValue(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if (media_type := media_type_of(content)) is None:
        raise InvalidValue(f"{path} is not a PDF, PNG, JPEG, GIF or WebP")
    what, most = ("an image", limits.IMAGE_BYTES) if media_type.startswith("image/") else ("a PDF", limits.FILE_BYTES)
    if len(content) > most:
        raise InvalidValue(f"{path} is too large: {what} may be {most} bytes at most")
    return os.fsencode(path.name).decode(errors="replace"), media_type, content


def _persisting(
    attempts: int, send: Transport, method: str, target: str, headers: dict[str, str], body: bytes
) -> tuple[int, bytes]:
    for attempt in range(attempts):
        time.sleep(0.2 * (2**attempt - 1))
        status, raw = send(method, target, headers, body)
        if status not in _PASSING:
            break
    return status, raw


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _run(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def _keys(invariant: str) -> str:
    return f"/invariants/{quote(invariant, safe='')}/keys"


def parse_answer(status: int, raw: bytes, url: str) -> Json:
    """What `send_raw` returned, as JSON. Raises `ApiError` unless it is a success."""
    if status == 0:
        raise ApiError(0, "unreachable", f"cannot reach {url} ({raw.decode()})")
    try:
        answer = json.loads(raw)
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise ApiError(status, "not_stepward", f"{url} answered {status}, and not as a Stepward API does")
    if status < 300:
        return answer
    if "detail" in answer:
        raise ApiError(status, answer.get("code", ""), answer["detail"], answer.get("outcome"))
    hint = ": your credentials are missing, expired or not allowed to call this API" if status in (401, 403) else ""
    raise ApiError(status, "gateway", f"API Gateway answered {status} {answer.get('message', '')}{hint}")
