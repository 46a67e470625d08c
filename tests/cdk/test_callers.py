"""`kit.grant`, for principals that are imported or belong to another stack."""

import json

import pytest

from cdk.stacks import Synthesised, plainly
from stepward import DefinitionError

ACCOUNT = "123456789012"
IAM = f"arn:aws:iam::{ACCOUNT}"


@pytest.fixture(scope="module")
def app(root, tmp_path_factory):
    """`Web` depends on the kit's stack, which depends on `Data`."""
    from aws_cdk import App, Environment, NestedStack, Stack
    from aws_cdk import aws_iam as iam
    from aws_cdk import aws_lambda as lambda_

    from stepward_infra import Stepward

    app, env = App(outdir=str(tmp_path_factory.mktemp("callers"))), Environment(account=ACCOUNT)
    stack, web, data = (Stack(app, name, env=env) for name in ("Test", "Web", "Data"))
    kit = Stepward(stack, "Agents", root=root)

    def role(scope, name, **options):
        return iam.Role(scope, name, assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"), **options)

    function = lambda_.Function(
        web,
        "Function",
        role=role(web, "Backend", role_name=f"backend-{web.region}"),
        environment={"URL": kit.url},
        code=lambda_.Code.from_inline("pass"),
        handler="index.handler",
        runtime=lambda_.Runtime.PYTHON_3_13,
    )
    kit.grant(function, "context")
    kit.grant(function, "delegate")
    kit.grant(iam.User(web, "Ada", user_name="ada", path="/people/"), "approver")
    kit.grant(role(web, "Starter"), "start")
    kit.grant(iam.Role.from_role_name(stack, "Batch", role(data, "Batch").role_name), "context")
    kit.grant(role(NestedStack(stack, "Nested"), "Inner"), "context")
    kit.grant(iam.Role.from_role_name(stack, "Finance", "Finance"), "approver")
    kit.grant(iam.Role.from_role_name(data, "Renamed", "Finance"), "reveal")
    kit.grant(iam.Role.from_role_arn(stack, "Fixed", f"{IAM}:role/Fixed", mutable=False), "operator")
    kit.grant(iam.Role.from_role_name(stack, "Acme", "Acme"), "operator", tenant="acme")
    made = Synthesised(stack)
    made.kit, made.stack, made.web, made.role = kit, stack, web, role
    return made


def principals(app, field="rights"):
    api = app.raw["Resources"][app.stack.get_logical_id(app.kit.function("api").node.default_child)]
    text = plainly(api["Properties"]["Environment"]["Variables"]["STEPWARD_PRINCIPALS"])
    return {arn: granted.get(field) for arn, granted in json.loads(text).items()}


def test_a_stack_that_uses_the_url_holds_its_callers_policies(app):
    assert [each.node.id for each in app.web.dependencies] == ["Test"]
    assert [each.node.id for each in app.stack.dependencies] == ["Data"]
    assert principals(app)[f"{IAM}:role/backend-us-east-1"] == ["context", "delegate"]
    assert principals(app)[f"{IAM}:user/people/ada"] == ["approver"]
    web = Synthesised(app.web)
    for holder in ("<Backend>", "<Ada>", "<Starter>"):
        assert [each["Action"] for each in web.statements(holder)] == ["execute-api:Invoke"]


def test_a_caller_in_another_stack_needs_a_fixed_name(app):
    from aws_cdk import Aws, PhysicalName

    for number, name in enumerate((None, PhysicalName.GENERATE_IF_NEEDED, f"{Aws.STACK_NAME}-backend")):
        with pytest.raises(DefinitionError, match=r"Web/Unnamed\d is in another stack.*role_name=.*from_role_name"):
            app.kit.grant(app.role(app.web, f"Unnamed{number}", role_name=name), "context")


def test_no_two_logical_ids_share_an_inline_policy(app):
    """Deleting one, as after a rename, would delete the other's policy."""
    names = [each["PolicyName"] for each in app.properties("IAM::Policy") if each["Roles"] == ["Finance"]]
    assert len(set(names)) == len(names) == 2


def test_an_immutable_role_gets_its_rights_and_a_warning(app):
    assert principals(app)[f"{IAM}:role/Fixed"] == ["operator"]
    assert app.statements("Fixed") == []
    (warning,) = (each.data for each in app.kit.node.metadata if each.type == "aws:cdk:warning")
    assert "Fixed is immutable" in warning
    assert "allow it execute-api:Invoke" in warning


def test_a_caller_in_another_account_is_refused(app):
    from aws_cdk import Environment, Stack
    from aws_cdk import aws_iam as iam

    other = "222222222222"
    for caller in (
        iam.Role.from_role_arn(app.stack, "Foreign", f"arn:aws:iam::{other}:role/Finance"),
        iam.User.from_user_arn(app.stack, "Stranger", f"arn:aws:iam::{other}:user/ada"),
        app.role(Stack(app.app, "Abroad", env=Environment(account=other)), "Role", role_name="abroad"),
    ):
        with pytest.raises(DefinitionError, match=f"account {other}.*grant a role in {ACCOUNT} that it may assume"):
            app.kit.grant(caller)


def test_a_role_is_of_one_tenant(app):
    from aws_cdk import aws_iam as iam

    assert principals(app, "tenant")[f"{IAM}:role/Acme"] == "acme"
    for tenant, problem in (("other", "of the tenant 'acme' already"), ("", "tenant must be 1 to 128")):
        with pytest.raises(DefinitionError, match=problem):
            app.kit.grant(iam.Role.from_role_name(app.stack, f"Again{tenant}", "Acme"), "start", tenant=tenant)
