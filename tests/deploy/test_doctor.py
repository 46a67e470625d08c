"""`stepward doctor` against a deployed stack, sound and then broken in each way. The tests run in order."""

import json
from contextlib import chdir
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from deploy import releases
from deploy.account import new_account
from deploy.emulator import ACCOUNT, REGION
from stepward_infra.cli import doctor as command
from stepward_infra.cli.main import app
from stepward_infra.compiler.build import compile_project
from support.model_servers import Fault
from support.projects import REPO

pytestmark = pytest.mark.deploy

#: Its role's rights go by the tool's name, and not its function's.
NAMED = 'from stepward import tool\n@tool(name="look_up", effect="read")\ndef other() -> None:\n    """Look."""\n'


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    with new_account(tmp_path_factory.mktemp("account")) as account:
        releases.write(account.root, releases.support(account.root, REPO, account.model.url))
        releases.write(account.root, {"functions/tools/named.py": NAMED})
        compile_project(account.root).write()
        account.deploy()
        yield account


def stepward(account, *arguments, status=0, caller="finance"):
    """The API's own address leads nowhere: ministack serves it by a Host header."""
    with chdir(account.root), patch.object(command, "connect", lambda *_: getattr(account, caller)):
        result = CliRunner().invoke(app, ["doctor", "--url", account.endpoint, *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def wrong(account, check, status=1, **options):
    found = json.loads(stepward(account, "--only", check, "--json", status=status, **options))["findings"]
    return [f"{each['status']}: {each['text']}; {each['fix']}" for each in found if each["status"] != "ok"]


def function(account, part):
    name = account.named("Lambda::Function", part)
    return account.session.client("lambda").get_function_configuration(FunctionName=name)


def test_without_its_workflow_the_run_is_unchecked_and_that_is_no_pass(account):
    (found,) = wrong(account, "run")
    assert found.startswith("unchecked") and "--add-workflow" in found


def test_a_sound_stack_passes_every_check(account):
    """The deploy also adds `env=`, and ministack refuses, as Lambda does, to publish an unchanged function."""
    stepward(account, "--add-workflow")
    placed = f'Stack(app, "Support", env={{"account": "{ACCOUNT}", "region": "{REGION}"}})'
    releases.write(account.root, {"infra/app.py": releases.APP.replace('Stack(app, "Support")', placed)})
    account.deploy()
    *lines, verdict = stepward(account, "--stack", "Support").splitlines()
    assert {tuple(line.split()[:2]) for line in lines} == {("ok", check) for check in command.Check}
    assert verdict.endswith(" passed.")
    assert (account.model.paths, account.model.problems) == (["/model/us.acme.one/converse"], [])


def test_a_caller_who_may_not_approve_is_told_so(account):
    (found,) = wrong(account, "run", caller="customer")
    assert "the rights approver and operator" in found


def test_a_model_that_refuses_has_its_fix(account):
    account.model.replies[:0] = [Fault.DENIED]
    (found,) = wrong(account, "models")
    assert "give this account access to the model" in found


def test_a_right_too_many_a_denial_and_a_deleted_policy_are_each_found(account):
    iam = account.session.client("iam")
    tool, api, wait = (function(account, part)["Role"].rpartition("/")[2] for part in ("Toolfindorder", "Api", "Wait"))
    for role, effect, action in ((tool, "Allow", "dynamodb:*"), (api, "Deny", "kms:GenerateDataKey")):
        document = {"Version": "2012-10-17", "Statement": {"Effect": effect, "Action": action, "Resource": "*"}}
        iam.put_role_policy(RoleName=role, PolicyName="ByHand", PolicyDocument=json.dumps(document))
    iam.delete_role_policy(RoleName=wait, PolicyName=iam.list_role_policies(RoleName=wait)["PolicyNames"][0])
    denied, too_many, deleted = sorted(wrong(account, "rights"))
    assert "the role of api" in denied and "is refused kms:GenerateDataKey" in denied and "remove the Deny" in denied
    assert "the role of tool:find_order" in too_many and "may do dynamodb:UpdateItem" in too_many
    assert "the role of wait" in deleted and "by hand" in deleted
    (found,) = wrong(account, "run")
    assert "no run could be started; look for handler_failed in the log group" in found


def test_throttling_is_a_warning_and_a_function_that_cannot_run_a_failure(account):
    service = function(account, "Api")["Environment"]["Variables"]["STEPWARD_SERVICE"]
    count(account, "ModelThrottles", service=service, workflow="support")
    (found,) = wrong(account, "quotas", status=0)
    assert found.startswith("warning: 3 model calls were throttled")
    name = function(account, "Policy")["FunctionName"]
    account.session.client("lambda").put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0)
    assert "the policy Lambda cannot run" in wrong(account, "quotas")[0]


def test_a_sweeper_that_fails_on_runs_or_altogether_or_is_switched_off_is_found(account):
    sweeper, iam = function(account, "Sweeper"), account.session.client("iam")
    count(account, "SweepFailures", service=sweeper["Environment"]["Variables"]["STEPWARD_SERVICE"])
    role = sweeper["Role"].rpartition("/")[2]
    iam.delete_role_policy(RoleName=role, PolicyName=iam.list_role_policies(RoleName=role)["PolicyNames"][0])
    on_runs, altogether = wrong(account, "sweeper")
    assert "3 times" in on_runs and "sweep_failed" in on_runs and "the sweeper Lambda failed" in altogether
    rule = account.named("Events::Rule", "Sweep").rpartition("|")[2]
    account.session.client("events").disable_rule(Name=rule)
    assert wrong(account, "sweeper") == [
        f"failed: no schedule starts the sweeper; aws events enable-rule --name {rule}"
    ]


def test_credentials_that_may_not_look_check_nothing_and_pass_nothing(account, monkeypatch):
    iam = account.session.client("iam")
    statement = {"Effect": "Allow", "Action": ["cloudformation:*", "lambda:Get*"], "Resource": "*"}
    iam.put_user_policy(UserName="customer", PolicyName="Look", PolicyDocument=json.dumps({"Statement": [statement]}))
    key = iam.create_access_key(UserName="customer")["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
    for check in ("rights", "models", "sweeper"):
        (found,) = wrong(account, check)
        assert found.startswith("unchecked") and found.endswith("use credentials that may do this")


def count(account, metric, **dimensions):
    named = [{"Name": name, "Value": value} for name, value in dimensions.items()]
    data = [{"MetricName": metric, "Dimensions": named, "Value": 3}]
    account.session.client("cloudwatch").put_metric_data(Namespace="Stepward", MetricData=data)
