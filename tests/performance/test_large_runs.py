"""Large runs, in counts and bytes: what is read grows no faster than what is returned, and every answer can be sent."""

import cProfile
import json
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from stdnum import iban

from stepward import ledger, limits
from stepward.storage.aws import Table
from stepward.storage.vault import Vault
from stepward.vault.detectors import DEFAULTS
from stepward.vault.sealer import Sealer
from stepward_infra.local import meter
from stepward_infra.local.boundary import Boundary
from stepward_infra.local.lambdas import current
from support.projects import call, refused, script, statuses, turn

PROJECT = {
    "tools": '''
        from stdnum import luhn

        @tool(effect="read")
        def fetch(size: int, letter: str = "x", n: int = 0) -> str:
            """Read a document."""
            return f"page {chr(97 + n)} " + letter * size

        @tool(effect="read")
        def cards(first: int, count: int) -> list[str]:
            """List cards."""
            return [(body := f"4{n:014}") + luhn.calc_check_digit(body) for n in range(first, first + count)]

        @tool(effect="read")
        def check(card: Detokenise[str]) -> bool:
            """Check a card."""
            return luhn.is_valid(card)

        @tool(effect="once")
        def pay_all(accounts: list[Detokenise[str]]) -> list[dict]:
            """Pay."""
            return [{"account": each, "status": "paid"} for each in accounts]

        @tool(effect="once", requires_approval=True)
        def refund(amount: Decimal, note: str = "") -> dict:
            """Refund."""
            return {"refunded": amount}
    ''',
    "flow": """
        agent = Agent(instructions="Help.", tools=["fetch", "cards", "check", "pay_all", "refund"], max_history=4)

        class Fails(Workflow):
            proofs = []

            @stage(initial=True)
            async def only(self):
                return Transition.fail("я" * 3_500_000)

        class Secret(Workflow):
            proofs = []

            @stage(initial=True)
            async def only(self):
                await self.ask("Code?", sensitive=True)
                return Transition.complete()
    """,
}


@contextmanager
def reads():
    """The bytes that AWS sends to each Lambda, and under "vault" those from that table."""
    seen, deliver = Counter(), Boundary.__call__

    def noted(boundary, service, operation, request, send):
        response = deliver(boundary, service, operation, request, send)
        size, invocation = len(meter.response_body(response)), current.get()
        seen[invocation.function if invocation else ""] += size
        seen["vault"] += size if operation == "Query" and b'"values#' in request.body else 0
        return response

    with patch.object(Boundary, "__call__", noted):
        yield seen


@contextmanager
def peak():
    most = []
    tracemalloc.start()
    try:
        yield most
        most.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def sent(answer):
    """As the worst of Lambda's runtimes would send it."""
    return len(json.dumps(json.dumps(answer, separators=(",", ":"))))


def fetched(cloud, count, size, letter="x"):
    calls = [call("fetch", size=size, letter=letter, n=n) for n in range(count)]
    run = cloud.run(script(*(turn(*calls[n : n + 3]) for n in range(0, count, 3)), "Done."))
    assert run.status == "completed"
    return run


def pages(client, path, limit):
    query = {"limit": limit}
    while query.get("cursor", "") is not None:
        yield (page := client.request("GET", path, query=query))
        query["cursor"] = page["next"]


def test_large_waiting_calls_are_listed_as_excerpts_and_in_pages(shared):
    note = "я" * 122_000
    other = shared.run(script(call("refund", amount="1")))
    run = shared.run(script(turn(*(call("refund", amount=str(n), note=note) for n in range(26)))))
    client = shared.client()
    for limit, sizes in ((500, [27]), (10, [10, 10, 7]), (26, [26, 1])):
        found = [page["approvals"] for page in pages(client, "/approvals", limit)]
        assert [len(page) for page in found] == sizes
        *large, small = (each for page in found for each in page)
        assert [each["args"]["amount"] for each in large] == [str(n) for n in range(26)]
        assert all(each["truncated"] and "[truncated" in each["args"]["note"] for each in large)
        assert small == other.pending_approvals[0]
    whole = client.approval(large[-1]["approval_id"])
    assert (whole["args"], "truncated" in whole) == ({"amount": "25", "note": note}, False)
    with refused(404):
        shared.client("stranger", rights=[]).approval(whole["approval_id"])

    assert sent(run.view) <= limits.ANSWER_BYTES
    assert [each.get("truncated") for each in run.pending_approvals[::25]] == [None, True]
    assert len(run.approve().pending_approvals) == 25
    run.cancel(), other.cancel()


def test_a_damaged_run_is_named_and_leaves_the_others_listed(shared):
    good, bad = (shared.run(script(call("refund", amount="1"))) for _ in range(2))
    journal = Table(shared.aws, shared.aws.settings.journal_table, None)
    record = journal.get(run_id=bad.run_id, seq=1)
    journal.put({**record, "actor": "mallory"})
    shared.cool()
    page = shared.client().request("GET", "/approvals")
    assert (page["approvals"], page["unreadable"]) == (good.pending_approvals, [bad.run_id])
    journal.put(record)
    good.cancel(), bad.cancel()


def test_answers_are_budgeted_in_the_bytes_that_are_sent(shared):
    run = fetched(shared, 22, 50_000, "я")
    assert limits.ANSWER_BYTES * 0.9 < sent(run.view) <= limits.ANSWER_BYTES
    first, *_, last = run.tool_results
    assert (first["truncated"], first["data"][:8]) == (True, "page a я")
    assert ("truncated" in last, last["data"]) == (False, "page v " + "я" * 50_000)
    assert [len(fact["data"]) for fact in run.facts("tool_result")] == [50_007] * 22


def test_a_long_reason_for_failing_breaks_no_route(shared):
    run = shared.run({"workflow": "fails"})
    assert (run.status, run.truncated, run.error["message"][:2]) == ("failed", True, "яя")
    assert run.run_id in [each["run_id"] for each in shared.client().runs(status="failed")]
    assert len(run.facts("ended")[0]["error"]["message"]) == 3_500_000


def test_a_poll_reads_what_it_returns(shared):
    client, peaks = shared.client(), []
    for count in (3, 30):
        run = fetched(shared, count, 1_000_000)
        shared.cool()
        client.request("GET", "/workflows")
        for _ in ("cold", "warm"):
            with reads() as seen, peak() as most:
                view = client.get(run.run_id)
            assert sum(len(each["data"]) > 1_000_000 for each in view["tool_results"]) == 3
            assert seen["api"] < 1.2 * sent(view)
            peaks += most
    assert max(peaks[2:]) < 1.5 * min(peaks[:2])


def test_a_record_with_no_brief_is_shown_alike_and_a_changed_body_is_not_shown(shared):
    run, s3, bucket = fetched(shared, 1, 50_000), shared.aws.client("s3"), shared.aws.settings.bucket
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket, Prefix=f"runs/{run.run_id}/")["Contents"]]
    (brief,) = (key for key in keys if key.endswith(".brief"))
    s3.delete_object(Bucket=bucket, Key=brief)
    shared.cool()
    assert shared.client().get(run.run_id) == run.view
    body = brief.removesuffix(".brief")
    shared.aws.put_object(body, shared.aws.get_object(body).replace(b"xx", b"xy", 1))
    with refused(409, "unreadable"):
        shared.client().get(run.run_id)


@pytest.mark.parametrize(("size", "letter"), [(800_000, "x"), (8_000_000, "x"), (1_000_000, "😀")])
def test_reading_the_ledger_reads_it_about_once(shared, size, letter):
    run = fetched(shared, 1, size, letter)
    shared.cool()
    with reads() as seen:
        records = list(ledger.verified(shared.client().events(run.run_id)))
    assert size < (whole := sum(len(each["body"].encode()) for each in records))
    assert seen["api"] < 1.2 * whole


@pytest.mark.parametrize("count", [50, 3000])
def test_a_token_costs_the_same_to_find_however_many_there_are(shared, count):
    vault, costs = Vault(shared.aws), []
    for batch in range(10):
        tokens = {f"<VAULT:CARD_{batch:08X}{n:08X}>": "c" * 60 for n in range(count)}
        vault.deposit(f"r{count}", tokens)
        with reads() as seen:
            for token in (f"<VAULT:CARD_{0:016X}>", [*tokens][-1]):
                assert vault.ciphertexts(f"r{count}")[token] == "c" * 60
        costs.append(seen["vault"])
    assert 0 < costs[-1] < 1.2 * costs[0]
    assert len(vault.ciphertexts(f"r{count}")) == 10 * count
    assert f"<VAULT:CARD_{'F' * 16}>" not in vault.ciphertexts(f"r{count}")


def test_the_vaults_reads_for_a_turn_are_flat(shared):
    def per_turn(rounds):
        turns = ((call("cards", first=50 * n, count=50), call("check", card="<VAULT:CARD>")) for n in range(rounds))
        with reads() as seen:
            run = shared.run(script(*(each for pair in turns for each in pair), "Done."))
        assert [each["data"] for each in run.tool_results[1::2]] == [True] * rounds
        return seen["vault"] / rounds

    assert per_turn(10) < 1.2 * per_turn(1)


def accounts(count):
    return [f"DE{iban.calc_check_digits(f'DE00{n:018}')}{n:018}" for n in range(10**9, 10**9 + count)]


@pytest.mark.parametrize("values", [accounts, lambda count: [f"Mill Lane {n} b" for n in range(count)]])
def test_scrubbing_is_linear_in_the_secrets_given(values):
    def steps(count):
        sealer = Sealer(lambda: bytes(32), list(DEFAULTS), {})
        tokens = [sealer.hide("SECRET", each) for each in values(count)]
        with cProfile.Profile() as profile:
            rows = sealer.seal_result([f"{each.lower()}: paid" for each in values(count)])
        assert rows == [f"{token}: paid" for token in tokens]
        return sum(each.callcount for each in profile.getstats())

    assert steps(400) < 12 * steps(40)


def test_a_tool_may_be_given_thousands_of_secrets_and_return_them(shared):
    def pay(request):
        return turn(call("pay_all", accounts=request.messages[0].text.split(", ")))

    run = shared.run(script(message=", ".join(accounts(3000))) | {"model": [pay, {"text": "Paid."}]})
    assert statuses(run) == ["ok"]
    assert shared.calls("pay_all") == [{"accounts": accounts(3000)}]
    assert [row["account"] for row in run.tool_results[0]["data"]] == run.messages[0]["content"].split(", ")


def test_a_models_reply_past_the_limit_is_not_stored(shared):
    run = shared.run(script("x" * 20_000_000))
    assert run.status == "failed"
    assert f"may be {limits.REPLY_BYTES} at most" in run.error["message"]
    assert run.usage["s3_bytes"] < 100_000


def test_a_sensitive_reply_is_measured_as_it_is_stored(shared):
    run = shared.run({"workflow": "secret"})
    with refused(422, match="262144 bytes at most"):
        run.send("\ud800" * 170_000)
    assert run.send("\ud800" * (limits.MESSAGE_BYTES // 3)).status == "completed"


@pytest.mark.parametrize("suffix", ["yaml", "json"])
def test_a_long_number_in_a_scenario_is_exact(shared, tmp_path, suffix):
    amount, file = "1234567890123456.789", tmp_path / f"scenario.{suffix}"
    scenario = script(call("refund", amount=0.5), "Done.", approvals=["approve"], context={"due": 0.5, "rate": 0.1})
    file.write_text(json.dumps(scenario).replace("0.5", amount))
    run = shared.run(file)
    assert (run.tool_results[0]["data"], run.state) == ({"refunded": amount}, {"due": amount, "rate": 0.1})
