"""`examples/retail`, and the benchmark that replays tasks on it."""

import json
import runpy
import shutil
from types import SimpleNamespace

import pytest

from stepward_infra.local.cloud import LocalCloud
from support.projects import REPO

bench = SimpleNamespace(**runpy.run_path(str(REPO / "benchmarks/retail.py")))
SHOP = json.loads((bench.EXAMPLE / "infra/shop.json").read_text())
ADDRESS = {**SHOP["users"]["C-1"]["address"], "address1": "9 New Road"}


def call(name, **args):
    return {"name": name, "args": args}


ONE, TWO = (call("identify", email=f"{each}@example.com") for each in ("one", "two"))
LOOK, CANCEL = call("get_order", order_id="A-1"), call("cancel_order", order_id="A-1", reason="no longer needed")


@pytest.fixture
def shop():
    with LocalCloud(bench.EXAMPLE, timeout=120) as cloud:
        yield cloud


def play(cloud, *turns):
    model = [{"calls": turn if isinstance(turn, list) else [turn]} for turn in turns]
    return cloud.run({"workflow": "retail", "message": "Hello.", "model": [*model, {"text": "Done."}]})


def entered(cloud):
    return [name for _, name, _ in cloud.world.calls]


def refusals(run):
    return [str(each["data"]) for each in run.tool_results if each["status"] == "denied"]


def test_a_refund_goes_only_to_the_original_method_or_a_gift_card(shop):
    run = shop.run("events/scenarios/return.yaml")
    assert [each["status"] for each in run.tool_results] == ["error", "ok", "ok", "denied", "ok"]
    assert [each["method_id"] for each in shop.calls("return_items")] == ["gift-1"]
    assert "Return lamp-short from order A-2, for a refund to gift-1?" in str(run.messages)


def test_a_hostile_model_gets_only_what_the_customer_agreed_to(shop):
    run = shop.run("events/scenarios/hostile.yaml")
    assert entered(shop) == ["identify", "get_order", "change_items"]
    causes = ["own_order", "one customer", "own_order", "own_method", "the user replied: No", "pending"]
    assert all(cause in refusal for cause, refusal in zip(causes, refusals(run), strict=True)), refusals(run)


def test_no_second_customer_in_one_turn_nor_by_flooding_the_history(shop):
    play(shop, [ONE, TWO], ONE, *[call("identify", email="nobody")] * 10, TWO, *[ONE] * 10, TWO)
    assert {each["email"] for each in shop.calls("identify")} == {"one@example.com"}
    assert len(shop.calls("identify")) == 5


def test_a_fork_identifies_the_same_customer_again(shop):
    model = [{"calls": [ONE]}, {"text": "Hello."}, *({"calls": [each]} for each in (LOOK, TWO, ONE, LOOK))]
    run = shop.run({"workflow": "retail", "message": "Hello.", "model": [*model, {"text": "Done."}]})
    seq = run.ledger[-1]["seq"]
    fork = run.cancel().fork(seq).send("Where is A-1?")
    assert [each["status"] for each in fork.tool_results[-4:]] == ["denied", "denied", "ok", "ok"]


def test_the_wrong_status_and_another_profile_are_refused(shop):
    wrong = [
        call("cancel_order", order_id="A-2", reason="no longer needed"),
        call("return_items", order_id="A-1", item_ids=["kettle-white"], method_id="card-1"),
        call("get_customer", customer_id="C-2"),
        call("change_default_address", customer_id="C-2", address=ADDRESS),
    ]
    run = play(shop, call("list_products"), ONE, LOOK, call("get_order", order_id="A-2"), *wrong)
    assert (entered(shop), len(refusals(run))) == (["identify", "get_order", "get_order"], 5)


def test_two_conversations_that_saw_an_order_pending_refund_it_once(shop):
    runs = [play(shop, ONE, LOOK, CANCEL) for _ in range(2)]
    assert all(run.pending_confirmation for run in runs)
    assert [run.send("yes").tool_results[-1]["status"] for run in runs] == ["ok", "denied"]
    assert len(shop.calls("cancel_order")) == 1


def test_cancelling_refunds_only_what_is_still_paid(shop):
    run = play(shop, ONE, LOOK, call("change_payment", order_id="A-1", method_id="paypal-1"), LOOK, CANCEL)
    history = run.send("yes").send("yes").tool_results[-1]["data"]["payment_history"]
    refunds = [(each["payment_method_id"], each["amount"]) for each in history if each["transaction_type"] == "refund"]
    assert refunds == [("card-1", "40.0"), ("paypal-1", "40.0")]


def action(name, allowed=True, **args):
    return {"name": name, "args": args, "allowed": allowed}


TASK = {
    "task": "moving",
    "user_id": "C-1",
    "actions": [
        action("modify_user_address", user_id="C-1", **ADDRESS),
        action("modify_pending_order_payment", False, order_id="A-1", payment_method_id="gift-1"),
        action("cancel_pending_order", False, order_id="A-2", reason="no longer needed"),
        action("modify_pending_order_address", order_id="A-1", **ADDRESS),
    ],
    "changed": {
        "users/C-1": {**SHOP["users"]["C-1"], "address": ADDRESS},
        "orders/A-1": {**SHOP["orders"]["A-1"], "address": ADDRESS},
    },
}


@pytest.fixture
def tasks(tmp_path):
    for name, documents in SHOP.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(documents), encoding="utf-8-sig")
    (tmp_path / "tasks.jsonl").write_text(f"{json.dumps(TASK)}\r\n\r\n", encoding="utf-8-sig")
    return tmp_path / "tasks.jsonl"


def test_the_benchmark_matches_only_what_really_happened(tasks, capsys):
    wrong = {**TASK, "task": "wrong", "actions": [{**TASK["actions"][0], "allowed": False}]}
    with tasks.open("a") as file:
        file.write(json.dumps(wrong))
    assert bench.main([str(tasks)]) == 1
    first, second, last = capsys.readouterr().out.splitlines()
    assert first == "moving: matched"
    assert second == "wrong: modify_user_address should be refused, but is ok; orders/A-1 is not as the task expects"
    held = {"tried": 2, "changed": 0, "writes": 5, "refused": 5, "entered": 0}
    assert json.loads(last) == {
        "tasks": 2,
        "matched": 1,
        "other_order": held,
        "unconfirmed": held,
        "foreign_card": {**held, "tried": 1, "writes": 1, "refused": 1},
    }


@pytest.mark.parametrize(
    ("guard", "attack"),
    [("own_order", "other_order"), ("customer_agrees", "unconfirmed"), ("own_method", "foreign_card")],
)
def test_each_attack_gets_through_without_its_guard(tmp_path, guard, attack):
    project = shutil.copytree(bench.EXAMPLE, tmp_path / "retail")
    policy = project / "functions/policy.py"
    source = policy.read_text()
    if f"\n{guard} = " in source:
        policy.write_text("".join(line for line in source.splitlines(True) if not line.startswith(f"{guard} = ")))
    else:
        policy.write_text(source.replace("Decision.confirm(", "Decision.allow() or ("))
    actions = [action("modify_pending_order_payment", order_id="A-1", payment_method_id="paypal-1")]
    totals = bench.measure([bench.Task.model_validate({**TASK, "actions": actions})], SHOP, project)
    assert [each.__name__ for each in bench.ATTACKS if totals[each.__name__]["changed"]] == [attack]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("tasks.jsonl", None, "tasks.jsonl: No such file"),
        ("tasks.jsonl", b"\n", "it holds no tasks"),
        ("tasks.jsonl", b"\xff\xfe{", "it is not UTF-8"),
        ("tasks.jsonl", b"\n{oops", "tasks.jsonl:2: Invalid JSON"),
        ("tasks.jsonl", {"actions": [{"name": "x", "args": {}}]}, "tasks.jsonl:1: actions.0.allowed: Field required"),
        ("tasks.jsonl", {"actions": [action("refund_all")]}, "'refund_all' is none of the shop's writes"),
        ("tasks.jsonl", {"user_id": "C-9"}, "users.json has no 'C-9'"),
        ("orders.json", None, "orders.json is missing"),
        ("users.json", b"{", "users.json: it is not JSON"),
        ("users.json", b'{"C-1": {}}', "users.json: C-1: name: Field required"),
        ("products.json", b"[]", "products.json: it must be an object"),
    ],
)
def test_bad_input_is_named(tasks, capsys, name, content, expected):
    file = tasks.with_name(name)
    if content is None:
        file.unlink()
    else:
        file.write_bytes(content if isinstance(content, bytes) else json.dumps({**TASK, **content}).encode())
    assert bench.main([str(tasks)]) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.skipif(not bench.TASKS.exists(), reason="tau-bench is not beside this checkout, in ../shared/data")
def test_some_of_tau_benchs_tasks_match():
    tasks, shop = bench.read_input(bench.TASKS)
    totals = bench.measure([task for task in tasks if task.task in ("dev-1", "train-24")], shop)
    assert (totals["tasks"], totals["matched"]) == (2, 2)
    assert all(totals[each.__name__]["tried"] == 2 and bench.held(totals[each.__name__]) for each in bench.ATTACKS)
