from functools import cache

import pytest

from cdk.stacks import ARN, INBOX, MODEL, SCOPES, Synthesised, new_stack, project


@pytest.fixture(scope="session")
def _one_layer_for_each_project():
    """Even a build that is reused installs and hashes the whole layer."""
    from stepward_infra.cdk import lambdas

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lambdas, "build_layer", cache(lambdas.build_layer))
        yield


@pytest.fixture(scope="session")
def root(tmp_path_factory, _one_layer_for_each_project):
    flow = """
    agent = Agent(instructions="Help.", tools=["look", "pay", "refund", "charge"])

    class Form(Workflow):
        class State(BaseModel):
            note: str = ""

        @stage(initial=True, tools=["look"])
        async def only(self):
            answer = await self.ask("Well?")
            return Transition.complete(await self.tools.look(key=answer + " or 5555 5555 5555 4444"))

    remembering = Agent(instructions="Help.", cache_for=60)
    """
    hooks = """
    FAILURES = [RuntimeError()]

    @on("message")
    def flaky(event):
        if event.message == "break the hook" and FAILURES:
            raise FAILURES.pop()
    """
    policy = """
    once = OncePer(["to"], tools=["pay"])
    few = Limit(9, of=["pay"], per="run")

    @rule(tools=["pay"])
    def small(call, run):
        return Decision.reject("no") if call.args["amount"] > 99 else None
    """
    return project(tmp_path_factory.mktemp("cdk") / "my project", flow=flow, model=MODEL, hooks=hooks, policy=policy)


@pytest.fixture(scope="session")
def both(root, tmp_path_factory):
    """One stack with two deployments: `Agents` with the defaults, and `Full` with every option."""
    from aws_cdk import Duration
    from aws_cdk import aws_ec2 as ec2
    from aws_cdk import aws_events as events
    from aws_cdk import aws_iam as iam
    from aws_cdk import aws_kms as kms
    from aws_cdk import aws_s3 as s3
    from aws_cdk import aws_secretsmanager as secretsmanager
    from aws_cdk import aws_sns as sns
    from aws_cdk import aws_sqs as sqs

    from stepward_infra import JwtAuth, Stepward, ToolProps

    stack = new_stack(tmp_path_factory.mktemp("both"))
    stack.node.set_context("@aws-cdk/aws-s3:serverAccessLogsUseBucketPolicy", True)
    kit = Stepward(stack, "Agents", root=root)
    backend = iam.Role(stack, "Backend", assumed_by=iam.AccountRootPrincipal())
    kit.grant(backend, "start", "context")
    kit.grant(backend, "approver", groups=["finance"])
    kit.grant(iam.Role.from_role_name(stack, "Admin", "Admin"), "operator")
    kit.grant(iam.Role.from_role_name(stack, "Sso", "AWSReservedSSO_Ops_1"), "operator")
    kit.grant(iam.Role(stack, "Warehouse", assumed_by=iam.AccountRootPrincipal()), "signal")
    kit.grant(backend, "signal")
    events.Rule(stack, "Rule", event_pattern=events.EventPattern(source=["shop"]), targets=[kit.target("agent")])

    vpc = ec2.Vpc.from_vpc_attributes(
        stack,
        "Vpc",
        vpc_id="vpc-0123abcd",
        availability_zones=["us-east-1a"],
        private_subnet_ids=["subnet-0123abcd"],
        private_subnet_route_table_ids=["rtb-0123abcd"],
    )
    secret = secretsmanager.Secret.from_secret_name_v2(stack, "Secret", "payments")
    key = kms.Key.from_key_arn(stack, "InboxKey", ARN.format("kms", "key/inbox"))
    inbox = s3.Bucket.from_bucket_attributes(stack, "Inbox", bucket_name=INBOX, encryption_key=key)
    scans = s3.Bucket(stack, "Scans", enforce_ssl=True, server_access_logs_prefix="logs/")
    full = Stepward(
        stack,
        "Full",
        root=root,
        auth=JwtAuth(
            "https://issuer.example", "client", scopes=SCOPES, groups_claim="roles", tenant_claim="org", claims=["plan"]
        ),
        callbacks=False,
        self_approval=True,
        file_sources=[(inbox, "invoices/"), scans],
        retention_days=400,
        deletion=True,
        archive_lock=s3.ObjectLockRetention.governance(Duration.days(365)),
        topic=sns.Topic(stack, "Topic", enforce_ssl=True),
        tools={
            "look": ToolProps(sandbox=True),
            "pay": ToolProps(vpc=vpc, secrets=[secret], environment={"MODE": "live"}, memory_mb=256),
        },
    )
    dead = sqs.DeadLetterQueue(queue=sqs.Queue(stack, "Dead", enforce_ssl=True), max_receive_count=5)
    queue = sqs.Queue(stack, "Queue", enforce_ssl=True, visibility_timeout=Duration.minutes(3), dead_letter_queue=dead)
    full.consume(queue, "agent", key="invoice.id")
    full.consume(sqs.Queue.from_queue_arn(stack, "Old", ARN.format("sqs", "old")), "form", batch_size=1)
    file = {"bucket": scans.bucket_name, "key": events.EventField.from_path("$.detail.object.key")}
    target = full.target("agent", key="object.etag", files=[file])
    events.Rule(stack, "Scanned", event_pattern=events.EventPattern(source=["aws.s3"]), targets=[target])
    full.function("model").add_to_role_policy(iam.PolicyStatement(actions=["sagemaker:Invoke*"], resources=["*"]))
    notes = iam.PolicyStatement(actions=["sqs:SendMessage"], resources=[ARN.format("sqs", "notes")])
    full.function("stage").add_to_role_policy(notes)
    synthesised = Synthesised(stack)
    synthesised.kit, synthesised.full = kit, full
    return synthesised
