"""`stepward doctor`, as far as the local cloud can show it. tests/deploy has it against a deployed stack."""

from types import SimpleNamespace

import boto3
import pytest

from stepward.models import BedrockModel, FallbackModel
from stepward.models.probe import probe
from stepward_infra.cli.doctor import Check
from stepward_infra.deployments import Deployment
from stepward_infra.doctor import CHECKS, examine, rehearsal, rights
from stepward_infra.doctor.stack import Deployed, Function
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.faults import Point
from support.model_servers import BedrockServer, Fault
from support.projects import write_project

FLOW = 'agent = Agent(instructions="Help.", tools=["refund"])'
POLICY = """
@rule
def strict(call, run):
    if Path(__file__).with_name("strict").exists():
        return Decision.interrupt("all calls need two", approvers=2)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("doctor"), flow=FLOW, policy=f"from pathlib import Path\n{POLICY}")


@pytest.fixture(scope="module")
def cloud(project):
    from stepward_infra.cli.doctor import _add_workflow

    _add_workflow(project, as_json=True)
    with LocalCloud(project) as cloud:
        yield cloud


def rehearsed(cloud, **who):
    deployed = Deployed(boto3.Session(), Deployment("local"), lambda url: cloud.client("ada", **who))
    settings = SimpleNamespace(**vars(cloud.aws.settings) | {"machines": {rehearsal.WORKFLOW: ""}})
    deployed.functions = {name: Function(cloud.deployment.arn(name), "", "Logs", settings) for name in ("api", "hooks")}
    (finding,) = examine(deployed, "run")
    return finding


def latest(cloud):
    return cloud.attach(next(cloud.client().runs())["run_id"]).wait()


def test_the_harmless_run_is_approved_completes_and_is_archived(cloud):
    finding, run = rehearsed(cloud), latest(cloud)
    assert (finding.status, run.run_id in finding.text, run.status) == ("ok", True, "completed"), finding
    assert [record["actor"] for record in run.ledger if record["type"] == "vote"] == ["ada"]
    assert rehearsal.MESSAGE not in str(run.ledger)


def test_no_run_is_started_for_someone_who_could_not_approve_it(cloud):
    before = list(cloud.client().runs())
    finding = rehearsed(cloud, rights=["start"])
    assert (finding.status, "approver" in finding.fix, list(cloud.client().runs())) == ("unchecked", True, before)


def test_a_run_that_one_vote_does_not_finish_is_reported_and_cancelled(cloud, project):
    (project / "functions/strict").touch()
    try:
        finding = rehearsed(cloud)
    finally:
        (project / "functions/strict").unlink()
    assert (finding.status, latest(cloud).status) == ("failed", "cancelled")
    assert ("paused for approval" in finding.text, "a rule that judges every tool" in finding.fix) == (True, True)


def test_it_approves_no_tool_but_its_own(cloud, monkeypatch):
    monkeypatch.setattr(rehearsal, "TOOL", "another")
    finding, run = rehearsed(cloud), latest(cloud)
    assert (finding.status, run.status, run.facts("vote")) == ("failed", "cancelled", [])


def test_a_tool_that_cannot_be_reached_is_named(cloud):
    cloud.faults.reset()
    cloud.faults.inject("throttle", Point(f"tool:{rehearsal.TOOL}"), times=100)
    finding = rehearsed(cloud)
    cloud.faults.reset()
    assert (finding.status, "could not be reached" in finding.text) == ("failed", True)


def test_each_model_is_asked_once_and_a_fallback_hides_none(cloud):
    class Own:
        def complete(self, request):
            raise KeyError("sk-secret")

    with BedrockServer([{"text": "Yes."}, Fault.DENIED]) as server:
        first, spare = (BedrockModel(name, endpoint_url=server.url) for name in ("first", "spare"))
        found = probe({"quick": first, "model": FallbackModel(first, spare), "own": Own()})
    problems = {each["model"]: each["problem"] for each in found}
    assert "give this account access to the model" in problems.pop("model #2")
    assert (problems, server.problems) == ({"quick": None, "own": "it raised KeyError"}, [])


@pytest.mark.parametrize(
    ("result", "fix"),
    [
        ({"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}}, "service control policies"),
        ({"PermissionsBoundaryDecisionDetail": {"AllowedByPermissionsBoundary": False}}, "permissions boundary"),
        ({"MatchedStatements": [{"SourcePolicyId": "NoKms"}]}, "remove the Deny from NoKms"),
    ],
)
def test_a_refusal_that_no_emulator_gives_has_its_own_fix(result, fix):
    assert fix in rights._fix({"EvalDecision": "explicitDeny", **result})


@pytest.mark.parametrize("deletion", [True, False])
def test_the_api_needs_the_rights_to_delete_only_where_deletion_is_on(cloud, deletion):
    deployed = Deployed(boto3.Session(), Deployment("local"), None)
    settings = SimpleNamespace(**vars(cloud.aws.settings) | {"deletion": deletion})
    names = ("api", "hooks", "sweeper")
    deployed.functions = {name: Function(cloud.deployment.arn(name), "", "Logs", settings) for name in names}
    assert ("s3:GetObjectRetention" in str(rights._rights(deployed).of("api"))) is deletion


def test_a_tenant_with_no_name_is_refused_before_aws_is_asked(cli, monkeypatch):
    monkeypatch.delattr("stepward_infra.deployments.aws_session")
    assert "--tenant must be" in cli("doctor", "--tenant", "", "--json", code=2)["error"]["message"]


def test_the_command_offers_every_check():
    assert list(Check) == list(CHECKS)


def test_adding_the_workflow_may_be_repeated_and_leaves_a_broken_project_as_it_was(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "in your project" in cli("doctor", "--add-workflow", "--json", code=2)["error"]["message"]
    write_project(tmp_path, flow='agent = Agent(instructions="Help.", tools=["gone"])')
    assert "gone" in cli("doctor", "--add-workflow", "--json", code=2)["error"]["message"]
    assert list(tmp_path.rglob("stepward_doctor*")) == []
    write_project(tmp_path, flow=FLOW)
    assert cli("doctor", "--add-workflow", "--json") == cli("doctor", "--add-workflow", "--json")
    assert (tmp_path / "state_machines/stepward_doctor.asl.json").exists()
    assert "stepward_doctor" not in cli("compile", "--check").stderr
