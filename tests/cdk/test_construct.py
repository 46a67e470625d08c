"""What the construct makes. The tests that need a synthesised stack share one, so they share this file too."""

import json
import marshal
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from cdk.stacks import ARN, INBOX, MODEL, SCOPES, Synthesised, listed, new_stack, project
from cdk.traffic import Request, every_kind_of_run
from stepward import DefinitionError, limits, trace
from stepward.api.callers import RIGHTS, identify
from stepward.settings import Settings
from stepward_infra.compiler import emit
from stepward_infra.compiler.build import compile_project

KIT = ["api", "model", "stage", "policy", "wait", "hooks", "sweeper"]
EVERY = [*KIT, "tool:look", "tool:pay"]
JOURNAL, GRANTS, VAULT, KEY, BODIES = (f"<AgentsStorage{n}>" for n in ("Journal", "Grants", "Vault", "Key", "Bodies"))
WRITES = {
    "dynamodb": [
        *("dynamodb:PutItem", "dynamodb:UpdateItem", "dynamodb:DeleteItem", "dynamodb:BatchWriteItem"),
        *("dynamodb:PartiQLInsert", "dynamodb:PartiQLUpdate", "dynamodb:PartiQLDelete"),
    ],
    "s3": ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"],
}


@pytest.fixture(scope="module")
def traffic(root):
    return every_kind_of_run(root)


def kind_of(resource, context):
    """Such as "Index callback": a table or a bucket, and how the key begins."""
    store, _, key = resource.removeprefix("<{kit}Storage").partition(">")
    start = re.match(r"/(proposals/\w+|\w+)", key)[1] if key else dict(context)["dynamodb:LeadingKeys"].split("#")[0]
    return f"{store} {start}"


def lint(synthesised):
    """W3005 is the CDK's own: it makes every function depend on its role, which the function also names."""
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks", "W3005", "--template", synthesised.path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_cfn_lint_is_clean(both):
    lint(both)


def test_cdk_nag_finds_nothing_but_the_apps_own_wildcard(both):
    ((rule, path),) = both.nag()
    assert rule == "AwsSolutions-IAM5[Action::sagemaker:Invoke*]"
    assert path.startswith("Test/Full/Model/")


def test_every_request_of_the_handlers_is_allowed_to_their_role(both, traffic):
    assert {request.function for request in traffic.requests} >= {*EVERY, "tool:refund"}
    needed = {"dynamodb:DeleteItem", "s3:DeleteObject", "kms:Decrypt", "states:DescribeExecution", "sns:Publish"}
    needed |= {"s3:DeleteObjectVersion", "s3:ListBucketVersions"}
    assert {request.action for request in traffic.requests} >= needed
    denied = [each for each in traffic.requests if not both.allows(*each.under("Full", both.full.name), kit="Full")]
    assert denied == []


@pytest.mark.parametrize(
    ("action", "resource", "context", "roles"),
    [
        ("dynamodb:PutItem", JOURNAL, {}, "api policy sweeper"),
        ("dynamodb:Query", JOURNAL, {}, " ".join(KIT)),
        *((f"dynamodb:{each}", JOURNAL, {}, "") for each in ("UpdateItem", "DeleteItem", "BatchWriteItem", "Scan")),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "pay#r1"}, "policy"),
        ("dynamodb:UpdateItem", GRANTS, {"dynamodb:LeadingKeys": "pay#r1"}, "api policy sweeper tool:pay"),
        ("dynamodb:UpdateItem", GRANTS, {"dynamodb:LeadingKeys": "pay_more#r1"}, "api policy sweeper"),
        ("dynamodb:GetItem", VAULT, {"dynamodb:LeadingKeys": "key#r1"}, "api stage policy"),
        ("dynamodb:PutItem", VAULT, {"dynamodb:LeadingKeys": "key#r1"}, "api"),
        ("dynamodb:Query", VAULT, {"dynamodb:LeadingKeys": "values#r1"}, "api stage policy sweeper"),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "@model#r1"}, "model policy"),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "@stage#r1"}, "stage policy"),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "@invariant#once"}, "api policy sweeper"),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "model#r1"}, "policy"),
        ("dynamodb:PutItem", GRANTS, {"dynamodb:LeadingKeys": "stage#r1"}, "policy"),
        ("dynamodb:GetItem", "<AgentsStorageIndex>", {"dynamodb:LeadingKeys": "wait#r1"}, "api sweeper"),
        ("dynamodb:PutItem", "<AgentsStorageIndex>", {"dynamodb:LeadingKeys": "callback#x"}, "hooks"),
        ("kms:Decrypt", KEY, {"kms:EncryptionContext:stepward": "r1"}, "api stage tool:look tool:pay"),
        ("kms:Decrypt", KEY, {}, ""),
        ("s3:PutObject", f"{BODIES}/tools/pay/r1/x", {}, "policy tool:pay"),
        ("s3:DeleteObject", f"{BODIES}/runs/r1/x", {}, ""),
        ("s3:GetObject", f"{BODIES}/files/r1/x", {}, "model"),
        ("s3:GetObject", f"{BODIES}/uploads/ada/x", {}, "api"),
        *(("s3:PutObject", f"{BODIES}/{each}/r1/x", {}, "api") for each in ("files", "uploads")),
        ("s3:DeleteObjectVersion", f"{BODIES}/files/r1/x", {}, "api"),
        ("s3:DeleteObjectVersion", f"{BODIES}/runs/r1/x", {}, ""),
        ("s3:ListBucketVersions", BODIES, {"s3:prefix": "runs/"}, ""),
        ("s3:DeleteObjectVersion", "<AgentsStorageArchive>/ledgers/r1/x", {}, ""),
        ("dynamodb:DeleteItem", GRANTS, {"dynamodb:LeadingKeys": "pay#r1"}, ""),
        ("s3:GetObject", f"arn:aws:s3:::{INBOX}/invoices/7.pdf", {}, ""),
        ("s3:PutObject", "<AgentsStorageArchive>/ledgers/r1/x", {}, "hooks"),
        ("bedrock:InvokeModel", ARN.format("bedrock", "inference-profile/us.acme.one"), {}, "model"),
        ("bedrock:InvokeModel", ARN.format("bedrock", "inference-profile/us.acme.two"), {}, ""),
        ("lambda:InvokeFunction", "<AgentsToolpayFunction>:1", {}, ""),
        ("dynamodb:Query", "<FullStorageJournal>", {}, ""),
    ],
)
def test_only_these_roles_may(both, action, resource, context, roles):
    assert {name for name in EVERY if both.allows(name, action, resource, context)} == set(roles.split())


@pytest.mark.parametrize("worker", ["model", "stage"])
def test_a_workers_role_can_write_no_item_that_decides_anything(both, traffic, worker):
    """The items are all that any other Lambda wrote in the runs, so a new kind of item is held to this too."""
    written = {(each.resource, each.context) for each in traffic.writes if each.function != worker}
    other = {"model": "stage", "stage": "model"}[worker]
    assert {kind_of(*each) for each in written} >= {
        *("Journal id", "Bodies runs", "Bodies manifests", "Archive ledgers"),  # votes, decisions and snapshots
        *("Grants pay", "Grants refund", "Grants @invariant", "Bodies tools"),  # permissions, reservations and results
        *(f"Grants @{other}", f"Bodies proposals/{other}"),
        *("Index run", "Index wait", "Index callback", "Index family", "Vault key", "Vault values"),
    }

    def allowed(role):
        return {
            (action, kind_of(resource, context))
            for resource, context in written
            for action in WRITES["s3" if "/" in resource else "dynamodb"]
            if both.allows(*Request(role, action, resource, context).under("Full", both.full.name), kit="Full")
        }

    # The first release's role shows that this finds what it looks for.
    assert {kind for _, kind in allowed("<FullStageRole>")} >= {
        "Journal id",
        "Bodies runs",
        "Index run",
        "Vault values",
    }
    # Retention deletes the worker's own proposals, so those are among the items.
    assert allowed(worker) == {
        ("dynamodb:PutItem", f"Grants @{worker}"),
        ("s3:PutObject", f"Bodies proposals/{worker}"),
    }


@pytest.mark.parametrize("worker", ["model", "stage"])
def test_a_workers_role_has_no_way_round_by_another_action(both, worker):
    """Any item of the index table could list itself as a run, and a function could be asked to write."""
    statements = both.statements(both.function(worker)["Role"])
    assert {action for each in statements for action in listed(each["Action"])} == {
        *("dynamodb:Query", "dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:PutItem"),
        *("s3:GetObject", "s3:PutObject", "logs:CreateLogStream", "logs:PutLogEvents"),
        *("xray:PutTraceSegments", "xray:PutTelemetryRecords"),
        {"model": "bedrock:InvokeModel", "stage": "kms:Decrypt"}[worker],
    }
    assert "Index" not in json.dumps(statements)
    assert "ManagedPolicyArns" not in both.resources[both.function(worker)["Role"].strip("<>")]["Properties"]


def test_the_first_releases_stage_role_keeps_its_ids_and_rights_and_serves_no_new_version(both):
    """CloudFormation would delete it, and its policy, if either id left the template."""
    assert {"AgentsStageRole72D06D53", "AgentsStageRoleDefaultPolicy11B1940A"} <= both.raw["Resources"].keys()
    assert both.allows("<AgentsStageRole>", "dynamodb:PutItem", JOURNAL)
    assert "<AgentsStageRole>" not in [each["Role"] for each in both.properties("Lambda::Function")]
    assert both.allows("<FullStageRole>", "sqs:SendMessage", ARN.format("sqs", "notes"))  # as the app has granted


def test_retention_and_deletion_let_only_the_sweeper_and_the_api_delete(both):
    deleting = [name for name in EVERY if both.allows(name, "dynamodb:DeleteItem", "<FullStorageJournal>", kit="Full")]
    assert deleting == ["api", "sweeper"]
    assert not both.allows("api", "s3:BypassGovernanceRetention", "<FullStorageArchive>/ledgers/r1/x", {}, kit="Full")
    full, plain = both.environment("api", "Full"), both.environment("api")
    added = {name: full[name] for name in ("STEPWARD_DELETION", "STEPWARD_TENANT_CLAIM", "STEPWARD_CLAIMS")}
    settings = Settings.from_environment(added)
    assert (settings.deletion, settings.tenant_claim, settings.claims) == (True, "org", ["plan"])
    assert not added.keys() & plain.keys()
    assert both.environment("sweeper", "Full")["STEPWARD_RETENTION_DAYS"] == "400"
    (kept,), (expiring,) = (both.properties("S3::Bucket", f"{kit}StorageArchive") for kit in ("Agents", "Full"))
    assert expiring["LifecycleConfiguration"]["Rules"][0]["ExpirationInDays"] == 400
    assert expiring["ObjectLockConfiguration"]["Rule"] == {"DefaultRetention": {"Days": 365, "Mode": "GOVERNANCE"}}
    assert not {"LifecycleConfiguration", "ObjectLockConfiguration"} & kept.keys()


def test_every_metric_on_the_dashboard_or_in_an_alarm_is_emitted_with_its_dimensions(both, traffic):
    (dashboard,) = both.properties("CloudWatch::Dashboard", "Agents")
    series = [each for w in json.loads(dashboard["DashboardBody"])["widgets"] for each in w["properties"]["metrics"]]
    used = [(each[1], dict(zip(each[2:-1:2], each[3::2], strict=True))) for each in series if each[0] == "Stepward"]
    alarms = [each for each in both.properties("CloudWatch::Alarm", "Agents") if each["Namespace"] == "Stepward"]
    used += [(each["MetricName"], {d["Name"]: d["Value"] for d in each["Dimensions"]}) for each in alarms]
    assert len(alarms) == 13
    assert {name for name, _ in used} >= trace.METRICS.keys() - {"ApprovalsRequested"}
    assert {(trace.NAMESPACE, name, frozenset(dimensions)) for name, dimensions in used} <= traffic.metrics
    assert {each.get("workflow") for _, each in used} == {"agent", "form", "remembering", None}
    assert {each["service"] for _, each in used} == {both.environment(name)["STEPWARD_SERVICE"] for name in EVERY}


def test_the_topic_gets_approvals_and_alarms(both):
    assert both.environment("hooks", "Full")["STEPWARD_TOPIC_ARN"] == "<Topic>"
    assert all(each["AlarmActions"] == ["<Topic>"] for each in both.properties("CloudWatch::Alarm", "Full"))
    (policy,) = both.properties("SNS::TopicPolicy")
    assert {"Service": "cloudwatch.amazonaws.com"} in [
        each["Principal"] for each in policy["PolicyDocument"]["Statement"]
    ]


def test_the_deployed_asl_is_the_committed_file_and_calls_retained_versions(both, root):
    machine = both.resources["AgentsMachinesWorkflowagent"]["Properties"]
    text = (both.folder / f"asset.{machine['DefinitionS3Location']['Key']}").read_text()
    assert text == (root / "state_machines/agent.asl.json").read_text()
    assert set(re.findall(r"\$\{(\w+)\}", text)) == machine["DefinitionSubstitutions"].keys()
    for function in emit.functions_of(compile_project(root).manifests["agent"].graph):
        version = both.resources[machine["DefinitionSubstitutions"][emit.placeholder(function)].strip("<>")]
        assert (version["Type"], version["DeletionPolicy"]) == ("AWS::Lambda::Version", "Retain")
        assert both.resources[version["Properties"]["FunctionName"].strip("<>")]["Properties"] == both.function(
            function
        )
        assert both.allows(machine["RoleArn"], "lambda:InvokeFunction", version["Properties"]["FunctionName"] + ":7")
    assert machine["LoggingConfiguration"]["IncludeExecutionData"] is False


def test_what_a_paused_run_needs_outlives_its_removal_from_the_stack(both):
    prefixes = ("AgentsTool", "FullTool", "AgentsStorage", "AgentsMachinesWorkflow", "FullSandbox")
    prefixes += ("AgentsModelRole", "AgentsStageRole")
    needed = {name: each.get("DeletionPolicy") for name, each in both.resources.items() if name.startswith(prefixes)}
    assert len(needed) > 50
    # A first deploy that fails has no runs, and leaves no data behind.
    assert {("Storage" in name or "Logs" in name, policy) for name, policy in needed.items()} == {
        (True, "RetainExceptOnCreate"),
        (False, "Retain"),
    }
    removed, tags = ARN.format("lambda", "function:gone:3"), both.function("tool:pay")["Tags"]
    ours = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in tags}
    assert both.allows("<AgentsMachinesRole>", "lambda:InvokeFunction", removed, ours)
    assert not both.allows("<FullMachinesRole>", "lambda:InvokeFunction", removed, ours)
    api = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in both.function("api")["Tags"]}
    assert not both.allows("<AgentsMachinesRole>", "lambda:InvokeFunction", removed, api)


def test_two_deployments_share_no_name(both):
    names = [
        (each["Type"], value)
        for each in both.resources.values()
        for key, value in each.get("Properties", {}).items()
        if key in ("Name", "LogGroupName", "RoleName", "TableName", "BucketName", "StateMachineName", "AlarmName")
    ]
    assert len(set(names)) == len(names) >= 4
    assert sum("StepwardApiUrl" in key for key in both.raw["Outputs"]) == 2


def test_functions_have_their_settings_and_timeouts(both, root):
    known = {f"STEPWARD_{each.name.upper()}" for each in fields(Settings)}
    assert all(both.environment(name).keys() <= known for name in EVERY)
    assert {name: both.function(name)["Timeout"] for name in KIT} == limits.LAMBDA_TIMEOUTS
    pay = both.function("tool:pay", "Full")
    assert (pay["Timeout"], pay["MemorySize"]) == (compile_project(root).tools["pay"].info.timeout, 256)
    assert pay["Environment"]["Variables"]["MODE"] == "live"
    assert pay["VpcConfig"]["SubnetIds"] == ["subnet-0123abcd"]
    secret = ARN.format("secretsmanager", "secret:payments-a1b2c3")
    assert [name for name in EVERY if both.allows(name, "secretsmanager:GetSecretValue", secret, kit="Full")] == [
        "tool:pay"
    ]
    settings = Settings.from_environment(both.environment("api", "Full"))
    assert (settings.callbacks, settings.self_approval, settings.groups_claim) == (False, True, "roles")


def test_grants_reach_the_api_and_add_up(both):
    settings = Settings.from_environment(both.environment("api"))
    assert settings.principals["<Backend>"] == {
        "rights": ["approver", "context", "signal", "start"],
        "groups": ["finance"],
    }
    caller = {"userArn": "arn:aws:sts::123456789012:assumed-role/Admin/ada"}
    assert identify({"requestContext": {"authorizer": {"iam": caller}}, "headers": {}}, settings).rights == {
        "start",
        "operator",
    }
    route = ARN.format("execute-api", "<AgentsGatewayApi>/$default/POST/runs")
    assert both.allows("<Backend>", "execute-api:Invoke", route)
    assert [each["Action"] for each in both.statements("Admin")] == ["execute-api:Invoke"]
    assert "arn:aws:iam::123456789012:role/AWSReservedSSO_Ops_1" in settings.principals
    assert both.statements("AWSReservedSSO_Ops_1") == []


def test_only_callbacks_go_without_an_authorizer_and_their_tokens_are_not_logged(both):
    routes = {each["RouteKey"]: each["AuthorizationType"] for each in both.properties("ApiGatewayV2::Route", "Agents")}
    assert routes == {"ANY /{proxy+}": "AWS_IAM", "GET /callbacks/{token}": "NONE", "POST /callbacks/{token}": "NONE"}
    (stage,) = both.properties("ApiGatewayV2::Stage", "Agents")
    assert "path" not in stage["AccessLogSettings"]["Format"].lower()
    assert stage["DefaultRouteSettings"] == {"ThrottlingBurstLimit": 200, "ThrottlingRateLimit": 100}


def test_what_aws_delivers_logs_to_is_under_its_own_prefix_and_in_no_later_stacks_way(both):
    (stage,) = both.properties("ApiGatewayV2::Stage", "Agents")
    group = both.resources[stage["AccessLogSettings"]["DestinationArn"].strip("<>")]["Properties"]
    assert group["LogGroupName"] == f"/aws/vendedlogs/apigateway/{both.kit.name}/<AgentsGatewayApi>"


def test_jwt_needs_a_scope_so_that_no_id_token_passes(both):
    routes = both.properties("ApiGatewayV2::Route", "Full")
    assert {each["AuthorizationType"] for each in routes} == {"JWT"}
    scopes, every = (
        {each["RouteKey"]: each["AuthorizationScopes"] for each in routes},
        [f"stepward/{r}" for r in RIGHTS],
    )
    assert scopes == {
        "ANY /{proxy+}": [*(each for each in every if each != "stepward/signal"), *SCOPES],
        "POST /runs/{run_id}/signals/{name}": every,
        "POST /workflows/{workflow}/signals/{name}": every,
    }
    assert max(map(len, scopes.values())) == 10


def test_the_right_signal_alone_admits_to_no_other_route(both):
    def admitted(role):
        routes = ("POST/runs/r1/signals/goods", "POST/workflows/agent/signals/goods", "POST/runs", "GET/runs/r1")
        arns = (ARN.format("execute-api", f"<AgentsGatewayApi>/$default/{route}") for route in routes)
        return [both.allows(role, "execute-api:Invoke", arn) for arn in arns]

    assert admitted("<Warehouse>") == [True, True, False, False]
    assert admitted("<Backend>") == [True] * 4
    assert Settings.from_environment(both.environment("api")).principals["<Warehouse>"] == {"rights": ["signal"]}


def test_only_the_api_reads_the_file_sources_and_only_their_folders(both):
    def roles(action, resource, context=None):
        return [name for name in EVERY if both.allows(name, action, resource, context, kit="Full")]

    assert Settings.from_environment(both.environment("api", "Full")).file_sources == [f"{INBOX}/invoices/", "<Scans>/"]
    inbox, key = f"arn:aws:s3:::{INBOX}", ARN.format("kms", "key/inbox")
    assert roles("s3:GetObject", f"{inbox}/invoices/7.pdf") == roles("s3:GetObject", "<Scans>/7.pdf") == ["api"]
    assert roles("kms:Decrypt", key, {"kms:ViaService": "s3.us-east-1.amazonaws.com"}) == ["api"]
    assert roles("s3:GetObject", f"{inbox}/invoices-private/7.pdf") == roles("kms:Decrypt", key) == []
    assert roles("s3:ListBucket", inbox) == roles("s3:DeleteObject", f"{inbox}/invoices/7.pdf") == []


def test_uploads_expire_and_nothing_else_in_their_bucket(both):
    (bucket,) = both.properties("S3::Bucket", "AgentsStorageBodies")
    (rule,) = bucket["LifecycleConfiguration"]["Rules"]
    assert (rule["Prefix"], rule["ExpirationInDays"], rule["Status"]) == ("uploads/", 1, "Enabled")


def test_a_queue_reaches_the_api_with_its_workflow_and_partial_failures(both):
    old = ARN.format("sqs", "old")
    assert Settings.from_environment(both.environment("api", "Full")).queues == {
        "<Queue>": {"workflow": "agent", "key": "invoice.id"},
        old: {"workflow": "form", "key": None},
    }
    shared = {
        "FunctionName": "<FullApiFunction>",
        "FunctionResponseTypes": ["ReportBatchItemFailures"],
        "ScalingConfig": {"MaximumConcurrency": 10},
    }
    mappings = {each["EventSourceArn"]: each for each in both.properties("Lambda::EventSourceMapping")}
    assert all(shared.items() <= mappings[queue].items() for queue in ("<Queue>", old))
    assert mappings[old]["BatchSize"] == 1
    assert [name for name in EVERY if both.allows(name, "sqs:DeleteMessage", "<Queue>", kit="Full")] == ["api"]


def test_a_queue_that_could_repeat_or_lose_messages_is_refused_or_warned_of(root, tmp_path):
    from aws_cdk import Duration, assertions
    from aws_cdk import aws_sqs as sqs

    from stepward_infra import Stepward

    stack = new_stack(tmp_path)
    kit, plain = Stepward(stack, "Agents", root=root), sqs.Queue(stack, "Plain")
    dead = sqs.DeadLetterQueue(queue=plain, max_receive_count=5)
    kit.consume(sqs.Queue(stack, "Good", visibility_timeout=Duration.seconds(174), dead_letter_queue=dead), "agent")
    for queue, options, message in [
        (sqs.Queue(stack, "Hasty", visibility_timeout=Duration.seconds(28)), {}, "visibility_timeout to 174 seconds"),
        (plain, {"key": "$.invoice"}, "a path in a message's body"),
        (plain, {"report_batch_item_failures": False}, "always on"),
        (ARN.format("sqs", "old"), {}, "from_queue_arn"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            kit.consume(queue, "agent", **options)
    kit.consume(plain, "agent")
    with pytest.raises(DefinitionError, match="already starts a workflow"):
        kit.consume(plain, "form")
    found = assertions.Annotations.from_stack(stack).find_warning("*", assertions.Match.string_like_regexp("consume"))
    assert {re.search(r"Test/(\w+).*stepward:(\w+)", each.entry.data).groups() for each in found} == {
        ("Plain", "visibilityTimeout"),
        ("Plain", "deadLetterQueue"),
    }


def test_a_target_takes_its_business_key_and_its_file_from_the_event(both):
    (target,) = both.resources["Scanned"]["Properties"]["Targets"]
    paths = target["InputTransformer"]["InputPathsMap"]
    filled = re.sub(
        r"<([a-z-]+)>", lambda name: json.dumps(paths[name[1]]), target["InputTransformer"]["InputTemplate"]
    )
    assert json.loads(filled)["start"] == {
        "workflow": "agent",
        "message": "$.detail",
        "key": "$.id",
        "business_key": "$.detail.object.etag",
        "files": [{"bucket": "<Scans>", "key": "$.detail.object.key"}],
    }


def test_a_sandboxed_tool_has_no_route_out_and_no_further_right(both):
    network = {each["Type"].removeprefix("AWS::EC2::") for name, each in both.resources.items() if "Sandbox" in name}
    assert not network & {"Route", "InternetGateway", "NatGateway", "EgressOnlyInternetGateway"}
    assert both.function("tool:look", "Full")["VpcConfig"]["SubnetIds"] == [
        "<FullSandboxSubnet0>",
        "<FullSandboxSubnet1>",
    ]
    reach = {
        each["ServiceName"].rpartition(".")[2]: each["PolicyDocument"]["Statement"][0]["Resource"]
        for each in both.properties("EC2::VPCEndpoint")
    }
    assert reach == {
        "dynamodb": ["<FullStorageGrants>"],
        "s3": ["<FullStorageBodies>/tools/*"],
        "kms": ["<FullStorageKey>"],
    }
    statements = both.statements(both.function("tool:look", "Full")["Role"])
    services = {action.partition(":")[0] for each in statements for action in listed(each["Action"])}
    assert services == {"dynamodb", "s3", "kms", "logs", "ec2"}
    interface = ("tool:look", "ec2:CreateNetworkInterface", "*")
    assert both.allows(*interface, kit="Full")
    assert not both.allows(*interface, {"lambda:SourceFunctionArn": "its own"}, kit="Full")


def test_the_layer_is_small_and_holds_only_the_runtime_for_its_platform(both):
    (layer,) = both.properties("Lambda::LayerVersion", "Agents")
    archive = both.archive(layer["Content"]["S3Key"])
    names = archive.namelist()
    assert sum(each.file_size for each in archive.infolist()) < 75_000_000
    tops = {name.split("/")[1] for name in names}
    assert {"stepward", "boto3", "pydantic"} <= tops
    assert not tops & {"stepward_infra", "aws_cdk", "moto", "typer", "rich", "pytest", "bin"}
    assert {archive.read(name)[18] for name in names if name.endswith(".so")} == {183}  # ELF's number for arm64
    compiled = archive.read(f"python/stepward/__pycache__/limits.{sys.implementation.cache_tag}.pyc")
    assert compiled[4] == 1  # hash-based, and unchecked
    assert marshal.loads(compiled[16:]).co_filename == "/opt/python/stepward/limits.py"


def test_synth_is_reproducible_and_an_edit_to_the_model_replaces_only_its_version_and_role(both, root, tmp_path):
    from stepward_infra import Stepward

    copy = shutil.copytree(root, tmp_path / "elsewhere")
    (copy / "functions/model.py").write_text(MODEL.replace("one", "two"))
    Stepward(stack := new_stack(tmp_path / "out"), "Agents", root=copy)
    before, again = both.raw["Resources"], Synthesised(stack)
    changed = {name for name, each in again.raw["Resources"].items() if before.get(name) != each}
    # The machines name the model's version, and `both` has granted callers.
    expected = ("AgentsModel", "AgentsMachinesWorkflow", "AgentsMachinesExpress", "AgentsApiFunction")
    assert {name for name in changed if not name.startswith(expected)} == set()
    new = sorted(each["Type"] for name, each in again.raw["Resources"].items() if name not in before)
    children = ["AWS::StepFunctions::StateMachine"] * 3  # one for each workflow, since a body may use the model too
    assert new == ["AWS::IAM::Policy", "AWS::IAM::Role", "AWS::Lambda::Version", *children]
    assert "missing" not in json.loads((again.folder / "manifest.json").read_text())  # no look-up in AWS


def test_an_imported_topics_key_and_a_failure_destination_are_granted(root, tmp_path):
    from aws_cdk import aws_lambda_destinations as destinations
    from aws_cdk import aws_sns as sns
    from aws_cdk import aws_sqs as sqs

    from stepward_infra import Stepward

    stack, key = new_stack(tmp_path), ARN.format("kms", "key/1234")
    topic = sns.Topic.from_topic_attributes(stack, "Topic", topic_arn=ARN.format("sns", "approvals"), key_arn=key)
    kit = Stepward(stack, "Agents", root=root, topic=topic)
    kit.function("api").configure_async_invoke(on_failure=destinations.SqsDestination(sqs.Queue(stack, "Failed")))
    made = Synthesised(stack)
    assert all(made.allows("hooks", action, key) for action in ("kms:Decrypt", "kms:GenerateDataKey"))
    (config,) = made.properties("Lambda::EventInvokeConfig")
    assert (config["Qualifier"], config["DestinationConfig"]) == ("$LATEST", {"OnFailure": {"Destination": "<Failed>"}})
    assert made.allows("api", "sqs:SendMessage", "<Failed>")


def test_thirty_stages_and_forty_tools_fit_in_a_stack(tmp_path):
    from stepward_infra import Stepward

    tools = "".join(f'@tool()\ndef tool_{n}(key: str) -> str:\n    """Work."""\n' for n in range(40))
    flow = "class Long(Workflow):\n"
    for n in range(30):
        then = f'then="stage_{n + 1}"' if n < 29 else ""
        names = [f"tool_{(n + k * 10) % 40}" for k in range(4)]
        flow += f'    stage_{n} = Agent(instructions="Go.", tools={names}, initial={n == 0}, {then})\n'
    Stepward(stack := new_stack(tmp_path / "out"), "Agents", root=project(tmp_path / "p", tools=tools, flow=flow))
    big = Synthesised(stack)
    assert len(big.of("Lambda::Function")) == 47
    assert len(big.resources) < 250
    assert big.path.stat().st_size < 500_000
    arn = "arn:aws:lambda:ap-southeast-2:123456789012:function:" + "f" * 64
    inline = big.resources["AgentsMachinesRoleDefaultPolicy"]["Properties"]["PolicyDocument"]
    assert len(re.sub(r"<\w+>", arn, json.dumps(inline, separators=(",", ":")))) < 10_240
    assert all(
        big.allows("<AgentsMachinesRole>", "lambda:InvokeFunction", f"<AgentsTooltool{n}Function>:1") for n in range(40)
    )


def test_synth_fails_on_too_many_resources_and_a_bad_environment(root, tmp_path):
    from aws_cdk import CfnResource

    from stepward_infra import Stepward

    kit = Stepward(stack := new_stack(tmp_path), "Agents", root=root)
    kit.tool("pay").add_environment("CERTIFICATE", "x" * 4000)
    kit.tool("look").add_environment("my-var", "x")
    for number in range(430):
        CfnResource(stack, f"Topic{number}", type="AWS::SNS::Topic")
    with pytest.raises(RuntimeError) as caught:
        Synthesised(stack)
    assert re.search(r"has 5\d\d resources.*a stack of its own", str(caught.value))
    assert re.search(r"tool:pay Lambda's environment.*move long values", str(caught.value))
    assert "in the tool:look Lambda, rename the variable 'my-var'" in str(caught.value)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda both: both.kit.tool("pya"), "no tool 'pya'; did you mean 'pay'"),
        (lambda both: both.kit.function("modle"), "did you mean 'model'"),
        (lambda both: both.kit.target("agnet"), "did you mean 'agent'"),
        (lambda both: both.kit.target("agent", key="INV 7"), "a path in the event's detail"),
        (lambda both: both.kit.target("agent", files=[{"bucket": "b", "key": "k"}]), "list it in file_sources"),
        (lambda both: both.full.target("agent", files=["7.pdf"]), "files must be a list of"),
        (lambda both: both.kit.consume(None, "agnet"), "did you mean 'agent'"),
        (lambda both: both.kit.grant(both.kit.tool("pay"), "aprover"), "did you mean 'approver'"),
        (lambda both: both.kit.grant(both.kit.tool("pay"), groups="finance"), "must be a list"),
        (lambda both: both.kit.grant("arn:aws:iam::123456789012:role/x"), "import it by name or ARN"),
        (lambda both: both.full.grant(both.kit.tool("pay")), "is for IAM"),
        (lambda both: both.full.tool("look"), "is sandboxed"),
    ],
)
def test_a_wrong_use_is_refused_with_the_fix(both, use, message):
    with pytest.raises(DefinitionError, match=message):
        use(both)


def test_bad_options_are_refused_with_the_fix(root, tmp_path):
    from aws_cdk import Duration
    from aws_cdk import aws_lambda as lambda_
    from aws_cdk import aws_s3 as s3
    from aws_cdk import aws_sns as sns

    from stepward_infra import JwtAuth, Stepward, ToolProps

    def kit(**options):
        return Stepward(new_stack(tmp_path), "Agents", root=root, **options)

    lock = s3.ObjectLockRetention.compliance(Duration.days(90))
    imported = sns.Topic.from_topic_arn(new_stack(tmp_path), "Topic", ARN.format("sns", "alarms.fifo"))
    inbox = s3.Bucket.from_bucket_name(new_stack(tmp_path), "Inbox", INBOX)
    for make, message in [
        (lambda: kit(topic=sns.Topic(new_stack(tmp_path), "Topic", fifo=True)), "^topic is a FIFO topic"),
        (lambda: kit(alarm_topic=imported), "alarm_topic is a FIFO topic"),
        (lambda: ToolProps(environment={"my-var": "x"}), "rename the variable 'my-var'"),
        (lambda: ToolProps(environment={"X": "x"}), "rename the variable 'X'"),
        (lambda: kit(tools={"pya": ToolProps()}), "did you mean 'pay'"),
        (lambda: kit(self_approval="false"), "True or False"),
        (lambda: kit(retention_days=0), "leave it out"),
        (lambda: kit(retention_days=30, archive_lock=lock), "shorten the lock"),
        (lambda: kit(runtime=lambda_.Runtime.NODEJS_22_X), "Python 3.11 or newer"),
        (lambda: ToolProps(sandbox=True, secrets=[object()]), "no secrets and no vpc"),
        (lambda: ToolProps(sandbox=True, vpc=object()), "no secrets and no vpc"),
        (lambda: ToolProps(environment={"STEPWARD_TOOL": "x"}), "the kit's"),
        (lambda: ToolProps(memory_mb=64), "128 to 10240"),
        (lambda: JwtAuth("http://issuer.example", "client"), "https://"),
        (lambda: JwtAuth("https://issuer.example", []), "audience"),
        (lambda: JwtAuth("https://issuer.example", "client", [*SCOPES, "shop/more"]), "10 scopes.*give 1 fewer"),
        (lambda: kit(file_sources=inbox), "must be a list"),
        (lambda: kit(file_sources=[INBOX]), "each a bucket or a pair"),
        (lambda: kit(file_sources=[(inbox, "invoices")]), "end it with a slash"),
        (lambda: kit(file_sources=[(inbox, "in*/")]), "is not a folder"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            make()


BYPASSED = """
class Flow(Workflow):
    proofs = ["gate:paying -> [pay]"]
    gate = Agent(instructions="Check.", initial=True, then="paying", on_error="paying")
    paying = Agent(instructions="Pay.", tools=["pay"])
"""


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("state_machines/agent.asl.json", "{}", "agent.asl.json: .*run `stepward compile`"),
        ("state_machines/flow.py", f"from stepward import Agent, Workflow\n{BYPASSED}", "SW040 claim .* does not hold"),
        ("functions/model.py", None, "needs a model; in functions/model.py"),
    ],
)
def test_synth_fails_on_stale_asl_a_broken_proof_and_a_missing_model(path, text, message, tmp_path):
    from stepward_infra import Stepward

    root = project(tmp_path / "project")
    (root / path).unlink() if text is None else (root / path).write_text(text)
    with pytest.raises(DefinitionError, match=message):
        Stepward(new_stack(tmp_path / "out"), "Agents", root=root)
