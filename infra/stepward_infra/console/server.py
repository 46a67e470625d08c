"""What the console's page asks of its server: files, settings, the API, and a run's verified story."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import islice
from urllib.parse import parse_qsl, quote, unquote, urlencode

from stepward.client import ApiError, Client, parse_answer
from stepward.formats import Json, dumps
from stepward.ledger import GENESIS
from stepward_infra.console.story import story
from stepward_infra.loopback import Answer, App, problem
from stepward_infra.reports.prices import Prices

_STATIC = files("stepward_infra.console") / "static"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With no Trusted Types policy allowed, the browser refuses every way of turning a string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_FILE = re.compile(r"/console/([a-z]+\.(?:css|js|svg))")
_API = re.compile(r"/console/api(/(?:runs|approvals|workflows)(?:/[\w-]+)*)", re.ASCII)
_STORY = re.compile(r"/console/story/(\w+)", re.ASCII)


@dataclass(frozen=True)
class Console:
    """An `App` for `LoopbackServer`. The browser never sees the credentials that `client` signs with."""

    client: Client
    prices: Prices = field(default_factory=Prices)
    #: The API is `stepward dev`, so the page may say who it acts as.
    dev: bool = False
    #: Who the page acts as at first.
    principal: str = ""
    #: What the page must send to use `client`. Any program on this machine can reach a loopback port.
    key: str = ""
    #: Answers every path that is not the console's.
    otherwise: App | None = None

    def __call__(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Answer:
        path, _, query = target.partition("?")
        if self.otherwise and path != "/" and not path.startswith("/console/"):
            return self.otherwise(method, target, headers, body)
        headers = {name.lower(): value for name, value in headers.items()}
        try:
            status, own, content = self._route(method, path, dict(parse_qsl(query)), headers, body)
        except ApiError as error:
            status, own, content = problem(error.status if error.status >= 400 else 502, error.code, str(error))
        return status, own | _HEADERS, content

    def _route(self, method: str, path: str, query: dict[str, str], headers: dict[str, str], body: bytes) -> Answer:
        name = "index.html" if path == "/" else (found := _FILE.fullmatch(path)) and found[1]
        if name and method in ("GET", "HEAD") and (_STATIC / name).is_file():
            kind = _TYPES[name.rpartition(".")[2]]
            return 200, {"Content-Type": f"{kind}; charset=utf-8"}, (_STATIC / name).read_bytes()
        if self.key and not hmac.compare_digest(headers.get("x-stepward-key", "").encode(), self.key.encode()):
            return problem(401, "no_key", "open the whole link that `stepward console` printed")
        if found := _API.fullmatch(path):
            target = f"{found[1]}?{urlencode(query, quote_via=quote)}" if query else found[1]
            status, raw = self.client.send_raw(method, target, self._forwarded(headers), body)
            try:
                parse_answer(status, raw, self.client.url)
            except ApiError as error:
                if error.code in ("unreachable", "not_stepward", "gateway"):  # the API's own refusals go on whole
                    raise
            return status, {"Content-Type": "application/json"}, raw
        if method == "GET" and (found := _STORY.fullmatch(path)):
            return self._story(found[1], query, headers)
        if method == "GET" and path == "/console/settings":
            return _json({"api": self.client.url, "dev": self.dev, "principal": self.principal})
        return problem(404, "not_found", "the console has no such page")

    def _forwarded(self, headers: Mapping[str, str]) -> dict[str, str]:
        sent = {"Content-Type": "application/json"}
        if "idempotency-key" in headers:
            sent["Idempotency-Key"] = headers["idempotency-key"]
        if self.dev and (principal := unquote(headers.get("x-stepward-principal", ""))):  # a browser sends only Latin-1
            sent["X-Stepward-Principal"] = principal
        return sent

    def _story(self, run_id: str, query: dict[str, str], headers: dict[str, str]) -> Answer:
        """The page sends back the `after` and `head` of the last answer, so the server holds no state."""
        after, through = query.get("after", "-1"), query.get("through", "")
        if not all(re.fullmatch(r"-1|[0-9]{1,9}", each) for each in (after, through)):
            return problem(422, "invalid_request", "after, through: each must be a record's number")
        client = Client(self.client.url, headers=self._forwarded(headers), transport=self.client.send_raw)
        records = islice(client.events(run_id, int(after)), max(0, int(through) - int(after)))
        return _json(story(records, run_id, int(after), query.get("head", GENESIS), self.prices))


def _json(data: Json) -> Answer:
    return 200, {"Content-Type": "application/json"}, dumps(data).encode()
