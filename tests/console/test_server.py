"""The loopback servers, the console's routes and the callback's answers, without a browser."""

import json
import re
from http.client import HTTPConnection
from importlib.resources import files

import boto3
import pytest

from stepward import Client
from stepward.ledger import GENESIS
from stepward_infra.console.server import Console
from stepward_infra.console.story import story
from stepward_infra.loopback import LoopbackServer
from stepward_infra.reports.prices import Prices, TokenPrice
from support.desk import DESK, UNRULY
from support.projects import call, refused, script, turn

PROJECT = DESK
HTML = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


def fetch(url, path, headers=None, body=None):
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    with connection.getresponse() as response:
        return response.status, response.headers, response.read().decode()


@pytest.mark.parametrize("path", ["/", "/console/api/runs", "/runs"])
@pytest.mark.parametrize(
    "headers", [{"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}], ids=str
)
def test_a_foreign_host_or_origin_is_refused(site, path, headers):
    assert fetch(site, path, {"Origin": site})[0] == 200
    status, _, body = fetch(site, path, headers)
    assert (status, json.loads(body)["code"]) == (403, f"foreign_{next(iter(headers)).lower()}")


def test_the_page_needs_nothing_but_its_own_files(site):
    policy = fetch(site, "/")[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "trusted-types 'none'" in policy
    assert "unsafe" not in policy
    for file in (files("stepward_infra.console") / "static").iterdir():
        status, _, text = fetch(site, "/" if file.name == "index.html" else f"/console/{file.name}")
        assert status == 200
        assert re.findall(r"https?://(?!www\.w3\.org/2000/svg)", text) == [], file.name


@pytest.mark.parametrize("path", ["../server.py", "missing.js", "api/callbacks/x", "api/runs/../openapi.json", "api"])
def test_other_paths_are_not_served(site, path):
    assert fetch(site, f"/console/{path}")[0] == 404


def test_requests_are_signed_for_whoever_has_the_key():
    seen = []

    def api(method, path, headers, body):
        seen.append((method, path, headers, body))
        return 200, {}, b"{}"

    session = boto3.Session("testing", "testing", region_name="us-east-1")
    with LoopbackServer(0) as deployed, LoopbackServer(0) as server:
        server.serve(Console(Client(deployed.serve(api).url, session=session), key="secret"))
        for path in ("api/runs", "story/r1", "settings"):
            for headers in ({}, {"X-Stepward-Key": "wrong"}):
                assert fetch(server.url, f"/console/{path}", headers)[0] == 401
        assert seen == []
        sent = {"X-Stepward-Key": "secret", "Idempotency-Key": "k", "X-Stepward-Principal": "x", "On-Behalf-Of": "x"}
        assert fetch(server.url, "/console/api/runs?cursor=a+b%23c", sent, b'{"a": 1}')[0] == 200
    ((method, path, headers, body),) = seen
    assert (method, path, body, headers["Idempotency-Key"]) == ("POST", "/runs?cursor=a%20b%23c", b'{"a": 1}', "k")
    assert headers["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=testing/")
    assert headers.keys().isdisjoint({"X-Stepward-Key", "X-Stepward-Principal", "On-Behalf-Of"})


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ((403, b'{"message": "The security token included in the request is expired"}'), 403, "credentials are"),
        ((0, b"NewConnectionError"), 502, "cannot reach"),
        ((200, b"<html>"), 502, "not as a Stepward API does"),
    ],
)
def test_trouble_with_the_api_is_one_line(answer, status, words):
    console = Console(Client("http://127.0.0.1", transport=lambda *_: answer))
    got, _, body = console("GET", "/console/api/runs", {}, b"")
    assert got == status
    assert words in json.loads(body)["detail"]


@pytest.mark.parametrize(
    "scenario",
    [
        {"workflow": "refund", "replies": ["1", "4821"], "approvals": ["approve", "approve"]},
        {"workflow": "fragile"},
        script(turn(*[call("find_order", order_id=n) for n in "abc"]), "Done.", workflow="refund", replies=["4821"]),
    ],
    ids=["approved", "failed", "batch"],
)
def test_the_estimate_agrees_with_what_the_machine_did(shared, scenario):
    run = shared.run({"message": "Hi", **scenario})
    prices = Prices(transitions=1e6, models={"model": TokenPrice(1e6, 2e6)})
    totals = story(run.ledger, run.run_id, -1, GENESIS, prices)["totals"]
    assert totals["transition_cost"] == run.usage["transitions"]
    assert totals["express_executions"] == run.usage["express_executions"]
    assert (totals["token_cost"], totals["unpriced"]) == (run.tokens["input"] + 2 * run.tokens["output"], 0)


def test_a_family_is_listed_from_any_member_for_those_who_see_it(shared):
    first, _ = (shared.run({"workflow": "hello", "message": "Hi"}) for _ in range(2))
    ids = [first.fork(0).run_id, first.run_id]
    for run_id in ids:
        assert [each["run_id"] for each in shared.client().request("GET", f"/runs?family={run_id}")["runs"]] == ids
        with refused(404):
            shared.client("other", rights=["start"]).request("GET", f"/runs?family={run_id}")


def test_a_callback_answers_in_the_form_that_is_asked_for(shared):
    run = shared.run(script(call("add_credit", account=7, note=UNRULY), workflow="credit"))
    path = "/callbacks/" + run.callback_urls[0].rpartition("/")[2]

    def answer(headers, body=b"", to=path):
        status, sent, content = shared.http("POST" if body else "GET", to, headers, body)
        assert sent["Cache-Control"] == "no-store"
        return status, sent["Content-Type"].partition(";")[0], content.decode()

    for accept in ({}, {"Accept": "*/*"}, {"Accept": "application/json, text/html ;q=0"}):
        assert json.loads(answer(accept)[2])["args"]["note"] == UNRULY
    status, kind, page = answer(HTML)
    assert (status, kind) == (200, "text/html")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img|\x1b|\u202e", page)
    assert path.rpartition("/")[2] not in page

    for body, to, refusal, words in (
        (b"", "/callbacks/other", 404, "This link does not work"),
        (b"decision=maybe", path, 422, "Nothing was decided"),
        (b"{", path, 400, "Nothing was decided"),
    ):
        status, kind, page = answer(HTML, body, to)
        assert (status, kind, words in page) == (refusal, "text/html", True)
    assert answer(HTML, to="/runs")[1] == "application/json"
    assert "<h1>Denied</h1>" in answer(HTML, b"comment=&decision=deny")[2]
    assert run.wait().status == "rejected"
    assert "rejected" not in answer(HTML)[2]
