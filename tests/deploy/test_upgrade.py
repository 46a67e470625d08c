"""The first release, deployed from git, and then this tree over its paused runs. The tests run in order."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from deploy import releases
from deploy.account import new_account, run_versions, versions_output
from deploy.emulator import run
from stepward import ledger
from stepward_infra import deployments
from support.model_servers import BedrockServer
from support.projects import REPO

pytestmark = pytest.mark.deploy

RELEASE = "dda4369"

GRANT = """
orders.grant_read_data(kit.function("stage"))
kit.function("stage").add_environment("ORDERS_TABLE", orders.table_name)
app.synth()
"""

PAYOUT = '''
import os

import boto3
from botocore.exceptions import ClientError

from stepward import Transition, Workflow, stage

def reach():
    """What the stage's role is allowed."""
    dynamodb = boto3.client("dynamodb")
    orders, journal = os.environ["ORDERS_TABLE"], os.environ["STEPWARD_JOURNAL_TABLE"]
    attempts = {
        "app's table": lambda: dynamodb.get_item(TableName=orders, Key={"order_id": {"S": "none"}}),
        "journal": lambda: dynamodb.put_item(TableName=journal, Item={"run_id": {"S": "none"}, "seq": {"N": "0"}}),
    }
    allowed = []
    for name, attempt in attempts.items():
        try:
            attempt()
            allowed.append(name)
        except ClientError as error:
            assert "AccessDenied" in error.response["Error"]["Code"]
    return allowed

class Payout(Workflow):
    @stage(initial=True, tools=["issue_refund"])
    async def pay(self):
        await self.tools.issue_refund(order_id=self.message, amount="10")
        return Transition.complete(reach())
'''


class AnyTools(BedrockServer):
    """The release sends tool schemas that the strictest model refuses."""

    def _check_tools(self, config):
        pass


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its files, and a Python that has it installed."""
    if subprocess.run(["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"], cwd=REPO, capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks the release {RELEASE}; `git fetch --unshallow` may bring it")
    folder, uv = tmp_path_factory.mktemp("released"), find_uv_bin()
    run("git", "archive", "--output", folder / "source.tar", RELEASE, cwd=REPO)
    run("tar", "-xf", "source.tar", cwd=folder)
    python = folder / ".venv/bin/python"
    run(uv, "venv", "--python", sys.executable, python.parents[1], cwd=folder)
    run(uv, "pip", "install", "--python", python, "--constraints", "requirements.lock", ".", cwd=folder)
    return SimpleNamespace(folder=folder, python=python)


@pytest.fixture(scope="module")
def account(released, tmp_path_factory):
    with new_account(tmp_path_factory.mktemp("account"), AnyTools) as account:
        files = releases.support(account.root, released.folder, account.model.url)
        files |= {"infra/app.py": releases.APP.replace("app.synth()", GRANT), "state_machines/payout.py": PAYOUT}
        releases.write(account.root, files)
        run("stepward", "compile", cwd=account.root, python=released.python)
        account.deploy(python=released.python)
        yield account


@pytest.fixture(scope="module")
def old(account):
    """Runs that began on the release, and wait for approval under this tree."""
    runs = {"agent": account.start("support", account.order("A-1001"))}
    runs["spare"] = account.start("support", account.order("A-1002"))
    runs["body"] = start_payout(account, "A-1003")
    assert [each["paused_for"] for each in runs.values()] == ["approval"] * 3, runs
    run("stepward", "compile", cwd=account.root)
    account.deploy()
    assert not set(account.resources("Lambda::Version").values()) & set(runs["body"]["versions"].values())
    return SimpleNamespace(**runs)


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    monkeypatch.setattr(deployments, "SETTLE_SECONDS", 0)


def start_payout(account, order):
    account.order(order)
    return account.start("payout", order)


def approved(account, paused):
    account.finance.approve(paused["pending_approvals"][0]["approval_id"])
    return verified(account, account.end(paused))


def verified(account, ended):
    assert list(ledger.verified(account.finance.events(ended["run_id"])))[-1]["hash"] == ended["ledger_head"]
    return ended


def test_the_old_roles_are_spared_and_said_to_keep_their_reach(account, old):
    roles = {each["kind"]: each for each in run_versions("--prune")["leftovers"] if each["kind"].startswith("role")}
    assert ["ModelRole" in roles["role"]["arn"], "StageRole" in roles["role policy"]["arn"]] == [True, True]
    assert old.agent["run_id"] in roles["role"]["runs"]
    assert roles["role policy"]["runs"] == [old.body["run_id"]]
    printed = versions_output()
    assert printed.count("can append to any journal") == 2
    assert "Old roles keep their reach until they are pruned." in printed


def test_a_paused_agent_is_approved_and_pays_once_on_its_old_lambdas(account, old):
    ended = approved(account, old.agent)
    assert (ended["status"], ended["result"], account.refunded("A-1001")) == ("completed", "Refunded.", 10)
    assert ended["versions"] == old.agent["versions"]


def test_a_paused_body_finishes_with_its_old_role_and_the_apps_grants(account, old):
    ended = approved(account, old.body)
    assert (ended["result"], account.refunded("A-1003")) == (["app's table", "journal"], 10)


def test_an_old_run_is_cancelled_by_the_new_api(account, old):
    account.finance.cancel(old.spare["run_id"])
    assert (verified(account, account.end(old.spare))["status"], account.refunded("A-1002")) == ("cancelled", 0)


def test_pruning_ends_the_old_reach_and_a_new_body_can_only_propose(account, old):
    leftovers = run_versions("--prune")["leftovers"]
    assert [each["deleted"] for each in leftovers if each["appends"]] == [True, True]
    assert run_versions()["leftovers"] == []
    ended = approved(account, start_payout(account, "A-1004"))
    assert (ended["result"], account.refunded("A-1004")) == (["app's table"], 10)
