from functools import cache

import pytest

from cdk.stacks import ARN, MODEL, Synthesised, new_stack, project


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
    from aws_cdk import aws_s3 as s3
    from aws_cdk import aws_secretsmanager as secretsmanager
    from aws_cdk import aws_sns as sns

    from stepward_infra import JwtAuth, Stepward, ToolProps

    stack = new_stack(tmp_path_factory.mktemp("both"))
    kit = Stepward(stack, "Agents", root=root)
    backend = iam.Role(stack, "Backend", assumed_by=iam.AccountRootPrincipal())
    kit.grant(backend, "start", "context")
    kit.grant(backend, "approver", groups=["finance"])
    kit.grant(iam.Role.from_role_name(stack, "Admin", "Admin"), "operator")
    kit.grant(iam.Role.from_role_name(stack, "Sso", "AWSReservedSSO_Ops_1"), "operator")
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
    full = Stepward(
        stack,
        "Full",
        root=root,
        auth=JwtAuth("https://issuer.example", "client", scopes=["shop/chat"], groups_claim="roles"),
        callbacks=False,
        self_approval=True,
        retention_days=400,
        archive_lock=s3.ObjectLockRetention.governance(Duration.days(365)),
        topic=sns.Topic(stack, "Topic", enforce_ssl=True),
        tools={
            "look": ToolProps(sandbox=True),
            "pay": ToolProps(vpc=vpc, secrets=[secret], environment={"MODE": "live"}, memory_mb=256),
        },
    )
    full.function("model").add_to_role_policy(iam.PolicyStatement(actions=["sagemaker:Invoke*"], resources=["*"]))
    notes = iam.PolicyStatement(actions=["sqs:SendMessage"], resources=[ARN.format("sqs", "notes")])
    full.function("stage").add_to_role_policy(notes)
    synthesised = Synthesised(stack)
    synthesised.kit, synthesised.full = kit, full
    return synthesised
