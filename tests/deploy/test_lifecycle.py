"""One stack from bootstrap to destroy, with the real CDK CLI, on ministack with IAM enforced.

The tests run in order. Each fixture is one phase, and is reached only after the tests of the phase before.
"""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from deploy import releases
from deploy.account import eventually, new_account, run_versions
from deploy.emulator import ACCOUNT, cdk
from stepward import ledger
from stepward_infra import deployments
from support.projects import refused

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with new_account(tmp_path_factory.mktemp("account")) as account:
        releases.first(account.root, account.model.url)
        account.deploy()
        yield account


@pytest.fixture(scope="module")
def paused(first):
    """Runs that wait for people while the second release is deployed."""
    runs = SimpleNamespace(refund=first.start("support", first.order("A-2001")))
    runs.review, runs.retired = first.start("review"), first.start("retired")
    assert [run["paused_for"] for run in vars(runs).values()] == ["approval", "reply", "reply"]
    return runs


@pytest.fixture(scope="module")
def second(first, paused):
    first.versions_before = set(first.resources("Lambda::Version").values())
    releases.second(first.root)
    first.deploy()
    return first


def test_a_run_approved_through_its_callback_refunds_once(first):
    run = first.start("support", first.order("A-1001"))
    assert run["paused_for"] == "approval", run
    assert first.refunded("A-1001") == 0
    sqs = first.session.client("sqs")
    (sent,) = eventually(lambda: sqs.receive_message(QueueUrl=first.outputs["InboxUrl"]).get("Messages"))
    link = json.loads(sent["Body"])["callback_url"]
    assert link.startswith(first.output("StepwardApiUrl") + "/callbacks/")

    stranger, path = first.client(), urlsplit(link).path
    assert stranger.request("GET", path)["name"] == "issue_refund"
    stranger.request("POST", path, {"decision": "approve"})
    run = first.end(run)
    with refused(409):
        stranger.request("POST", path, {"decision": "approve"})

    assert (run["status"], run["result"], first.refunded("A-1001")) == ("completed", "Refunded.", 10)
    assert first.model.paths == ["/model/us.acme.one/converse"] * 2
    assert first.model.problems == []
    # The card's token and the refund's reference are random hex, which may hold any four digits.
    told, reference = json.dumps(first.model.requests), run["tool_results"][0]["data"]["reference"]
    assert "4111111111111111" not in told
    assert "4111" not in re.sub(r"<VAULT:CARD_[0-9A-F]{16}>", "", told.replace(reference, ""))
    s3, archive = first.session.client("s3"), first.named("S3::Bucket", "Archive")
    (stored,) = s3.list_objects_v2(Bucket=archive, Prefix=f"ledgers/{run['run_id']}/")["Contents"]
    records = map(json.loads, s3.get_object(Bucket=archive, Key=stored["Key"])["Body"].read().splitlines())
    assert list(ledger.verified(records))[-1]["hash"] == run["ledger_head"]


def test_callers_have_the_rights_that_the_app_granted(first):
    with refused(403, "gateway"):
        list(first.client().runs())
    run = first.start("support", first.order("A-1002"))
    assert run["principal"] == f"arn:aws:iam::{ACCOUNT}:user/customer"
    with refused(403, "forbidden"):
        first.customer.approve(run["pending_approvals"][0]["approval_id"])
    first.finance.cancel(run["run_id"])
    assert (first.end(run)["status"], first.refunded("A-1002")) == ("cancelled", 0)


def test_a_tool_reaches_its_own_grants_and_nothing_else(first):
    tables = {name: first.named("DynamoDB::Table", name.title()) for name in ("journal", "vault")}
    run = first.end(first.start("audit", json.dumps(tables)))
    assert run["result"] == {
        **dict.fromkeys(("own grant", "own objects"), "allowed"),
        **dict.fromkeys(("journal", "vault", "other grant", "new grant", "other objects"), "AccessDenied"),
    }


def test_an_event_starts_a_run(first):
    entry = {"Source": "shop", "DetailType": "Complaint", "Detail": json.dumps({"text": 'A "late" parcel'})}
    first.session.client("events").put_events(Entries=[entry])
    events = "events.amazonaws.com"
    # A run is listed just before its first record is written, so one that is listed as running may not be found yet.
    (run,) = eventually(
        lambda: [each for each in first.finance.runs(status="completed") if each["principal"] == events]
    )
    assert json.loads(first.end(run)["messages"][0]["content"]) == {"text": 'A "late" parcel'}


def test_each_asset_handles_an_event_with_only_the_layer_on_the_path(first, tmp_path):
    """ministack's Lambdas can see its own packages, which would hide one that is missing from the layer."""
    template = json.loads((first.root / "cdk.out/Support.template.json").read_text())["Resources"]
    lambdas, run_id = first.session.client("lambda"), next(first.finance.runs(status="completed"))["run_id"]
    last = len(list(first.finance.events(run_id))) - 1
    cursor = {"run_id": run_id, "epoch": 1, "branch": "", "step": 0, "timeout": 1, "notify": {"seq": last}}
    http = {"http": {"method": "GET", "path": "/openapi.json"}, "stage": "$default"}
    event = {"cursor": cursor, "op": "step", "token": "stale", "call": {"run_id": run_id, "call_id": "none"}}
    event |= {"requestContext": http, "rawPath": "/openapi.json", "headers": {}}
    script = (
        "import importlib, json, sys; sys.path[:0] = ['.', sys.argv[1]]; import stepward.vault.sealer, pydantic\n"
        "print(json.dumps(importlib.import_module(sys.argv[2]).handler(json.loads(sys.argv[3]), None)))"
    )

    def unpacked(key, name):
        zipfile.ZipFile(io.BytesIO((first.root / f"cdk.out/asset.{key}").read_bytes())).extractall(tmp_path / name)
        return tmp_path / name

    (layer,) = (each["Properties"] for each in template.values() if each["Type"] == "AWS::Lambda::LayerVersion")
    layer, answers = unpacked(layer["Content"]["S3Key"], "layer") / "python", {}
    for logical, name in first.resources("Lambda::Function").items():
        config = lambdas.get_function_configuration(FunctionName=name)
        inherited = {key: value for key, value in os.environ.items() if key.startswith("AWS_")}
        module = config["Handler"].removesuffix(".handler")
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", script, layer, module, json.dumps(event)],
            cwd=unpacked(template[logical]["Properties"]["Code"]["S3Key"], logical),
            env=inherited | config["Environment"]["Variables"],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{logical}: {done.stdout}{done.stderr}"
        answers[module.rpartition(".")[2]] = json.loads(done.stdout.splitlines()[-1])
    assert len(answers) == 8
    assert "/runs" in json.loads(answers["api"]["body"])["paths"]
    assert answers["policy"]["route"] == "completed"


def test_a_second_synth_shows_no_difference(first):
    cdk("diff", "--fail", "--no-change-set", cwd=first.root)


def test_a_deploy_replaces_only_the_functions_that_changed(second):
    now = second.resources("Lambda::Version")
    kept = {name.removeprefix("Agents").partition("Function")[0] for name in now if now[name] in second.versions_before}
    assert kept == {"Wait", "Hooks", "Toolprobe"}


def test_pruning_spares_what_open_runs_need(second, paused, monkeypatch):
    monkeypatch.setattr(deployments, "SETTLE_SECONDS", 3600)
    assert "seconds ago" in run_versions("--prune", status=1)["error"]["message"]
    monkeypatch.setattr(deployments, "SETTLE_SECONDS", 0)
    leftovers = run_versions("--prune")["leftovers"]
    by_kind = {each["kind"]: each for each in leftovers}
    assert by_kind["function"]["runs"] == [paused.review["run_id"]]
    machines = {each["arn"]: each["runs"] for each in leftovers if each["kind"] == "state machine"}
    assert all(machines.pop(run["versions"]["express"]) == [run["run_id"]] for run in vars(paused).values())
    assert [runs for runs in machines.values() if runs] == [[paused.retired["run_id"]]]
    assert {each["arn"] for each in leftovers} >= set(paused.refund["versions"].values()) - set(
        second.resources("Lambda::Version").values()
    )
    assert {each["kind"] for each in leftovers if each["deleted"] or not each["runs"]} <= {"state machine"}
    assert [each for each in leftovers if each["deleted"] == bool(each["runs"])] == []


def test_a_paused_run_finishes_on_the_old_tool_graph_and_model_and_a_new_run_on_the_new(second, paused):
    def approved(run):
        second.finance.approve(run["pending_approvals"][0]["approval_id"])
        return second.end(run), second.model.paths[-1]

    old, old_model = approved(paused.refund)
    new, new_model = approved(second.start("support", second.order("A-2002")))
    assert (old["status"], new["status"]) == ("completed", "completed")
    assert (second.refunded("A-2001"), second.refunded("A-2002")) == (10, 10)
    assert [run["tool_results"][0]["data"]["reference"].startswith("second-") for run in (old, new)] == [False, True]
    assert old["definition"] == paused.refund["definition"] != new["definition"]
    assert (old_model, new_model) == ("/model/us.acme.one/converse", "/model/us.acme.two/converse")


def test_a_paused_run_finishes_through_a_removed_stage_and_its_removed_tool(second, paused):
    old, new = paused.review, second.start("review")
    for run in (old, new):
        second.customer.send(run["run_id"], "yes")
    old, new = second.end(old), second.end(new)
    assert (old["stage"], old["result"]) == ("countersign", "stamped")
    assert "Item" in second.orders.get_item(Key={"order_id": "countersigned"})
    assert (new["stage"], new["result"]) == ("confirm", "no countersignature needed")


def test_pruning_deletes_what_ended_runs_used_and_a_removed_workflows_run_still_finishes(second, paused, monkeypatch):
    monkeypatch.setattr(deployments, "SETTLE_SECONDS", 0)
    leftovers = run_versions("--prune", "--stack", "Support")["leftovers"]
    assert {each["kind"] for each in leftovers if each["deleted"]} == {"version", "function", "role", "state machine"}
    with refused(404, "unknown_workflow"):
        second.customer.start("retired")

    # The sweeper looks at a run once its row is two minutes old.
    index = second.session.resource("dynamodb").Table(second.named("DynamoDB::Table", "Index"))
    key = {"pk": f"run#{paused.retired['run_id']}"}
    index.update_item(Key=key, UpdateExpression="SET updated = :old", ExpressionAttributeValues={":old": 1})
    sweeper = second.named("Lambda::Function", "Sweeper")
    swept = second.session.client("lambda").invoke(FunctionName=sweeper, LogType="Tail")
    assert "FunctionError" not in swept
    logs = second.session.client("logs").filter_log_events(logGroupName=second.named("Logs::LogGroup", "AgentsLogs"))
    lines = [line for each in logs["events"] for line in each["message"].splitlines()]
    assert any("ApprovalsWaiting" in line for line in lines)
    # In the whole life of the stack so far, no role of the kit has been refused anything.
    assert not (failures := [line for line in lines if re.search("AccessDenied|sweep_failed", line)]), failures

    second.customer.send(paused.retired["run_id"], "Ada")
    assert second.end(paused.retired)["result"] == "goodbye, Ada"
    assert "state machine" in {each["kind"] for each in run_versions("--prune")["leftovers"] if each["deleted"]}
    assert run_versions()["leftovers"] == []
    assert second.end(second.start("support", "Hello"))["result"] == "Noted."


def test_destroy_keeps_the_data_and_versions_removes_the_rest(second):
    name, journal = run_versions()["deployment"], second.named("DynamoDB::Table", "Journal")
    assert "has not been destroyed" in run_versions("--destroyed", name, "--prune", status=2)["error"]["message"]
    iam = second.session.client("iam")
    for user in ("customer", "finance"):  # CloudFormation cannot delete a user who has a key
        iam.delete_access_key(UserName=user, AccessKeyId=second.keys[user])
    cdk("destroy", "--force", "--app", "cdk.out", cwd=second.root)
    run_versions("--destroyed", name, "--prune")

    client = second.session.client
    assert client("apigatewayv2").get_apis()["Items"] == []
    assert client("lambda").list_functions()["Functions"] == []
    assert client("stepfunctions").list_state_machines()["stateMachines"] == []
    assert client("iam").list_roles(PathPrefix="/stepward/")["Roles"] == []
    assert client("dynamodb").scan(TableName=journal, Limit=1)["Count"] == 1
