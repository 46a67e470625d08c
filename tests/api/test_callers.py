import base64
import json
from dataclasses import replace

import pytest

from stepward import Client
from stepward.api.callers import ALL_TENANTS, identify
from stepward.errors import Refusal
from stepward.settings import Settings
from stepward_infra.loopback import LoopbackServer
from support.projects import refused

ROLE = "arn:aws:iam::123456789012:role/Finance"
SETTINGS = Settings(
    principals={"arn:aws:iam::123456789012:role/team/a/Finance": {"rights": ["approver"], "groups": ["fin"]}}
)


def caller(authorizer):
    return identify(
        {"requestContext": {"authorizer": authorizer}, "headers": {"x-stepward-principal": "boss"}}, SETTINGS
    )


@pytest.mark.parametrize("session", ["ann", "bo", "x/y"])
def test_every_session_of_a_role_is_one_principal(session):
    found = caller({"iam": {"userArn": f"arn:aws:sts::123456789012:assumed-role/Finance/{session}"}})
    assert (found.principal, found.rights, found.groups) == (ROLE, {"start", "approver"}, ("fin",))


@pytest.mark.parametrize(
    "arn",
    [
        "arn:aws:sts::999999999999:assumed-role/Finance/s",
        "arn:aws:iam::123456789012:user/Finance",
        "arn:aws:sts::123456789012:assumed-role/Other/Finance",
    ],
)
def test_a_lookalike_gets_no_rights(arn):
    assert caller({"iam": {"userArn": arn}}).rights == {"start"}


@pytest.mark.parametrize("groups", ["[a b]", ["a", "b"], '["a","b"]'])
def test_a_jwt_gives_rights_by_scope_and_groups_by_claim(groups):
    found = caller(
        {"jwt": {"claims": {"sub": "u1", "scope": "openid stepward/operator reveal", "cognito:groups": groups}}}
    )
    assert (found.principal, found.rights, found.groups) == ("u1", {"start", "operator"}, ("a", "b"))


def by_token(claims, /, *scopes, verified=None, headers=None, **settings):
    """As API Gateway hands it over: each claim as text, and a list as "[a b]"."""
    claims = {"sub": "ann", **claims}
    flat = {name: f"[{' '.join(each)}]" if isinstance(each, list) else str(each) for name, each in claims.items()}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    jwt = {"claims": flat | (verified or {}), "scopes": list(scopes)}
    headers = {"authorization": f"Bearer e30.{payload}.c2ln", **(headers or {})}
    return identify({"requestContext": {"authorizer": {"jwt": jwt}}, "headers": headers}, replace(SETTINGS, **settings))


@pytest.mark.parametrize(
    ("claim", "groups"),
    [
        (["finance interns"], ("finance interns",)),
        (["finance", "interns"], ("finance", "interns")),
        (["interns,finance"], ("interns,finance",)),
        ("finance interns", ("finance interns",)),
        ("[finance interns, sales]", ("finance interns", "sales")),
        ('["finance interns"]', ("finance interns",)),
        ([], ()),
    ],
)
def test_a_groups_name_may_hold_spaces(claim, groups):
    assert by_token({"cognito:groups": claim}).groups == groups


def test_nothing_is_believed_on_the_tokens_own_word():
    claims, verified = (
        {"cognito:groups": ["finance"], "org": "acme"},
        {"cognito:groups": "[finance interns]", "org": "b"},
    )
    found = by_token(claims, verified=verified, tenant_claim="org")
    assert (found.groups, found.tenant) == ((), "b")


def test_a_claim_confines_a_token_only_if_the_deployment_names_it():
    claims = {"org": "Acme Ltd", "plan": ["a b"], "email": "ann@example.com"}
    found = by_token(claims, tenant_claim="org", claims=["plan", "absent"])
    assert (found.tenant, found.claims) == ("Acme Ltd", {"plan": ["a b"]})
    assert by_token({"org": 7}, tenant_claim="org").tenant == "7"
    assert (by_token(claims).tenant, by_token(claims).claims) == ("", {})
    assert by_token({}, ALL_TENANTS, tenant_claim="org").tenant == ""


@pytest.mark.parametrize("tenant", [None, "", " ", "a\x1fb", "x" * 129, ["a"], ["a", "b"], "map[a:b]"])
def test_a_token_that_names_no_one_tenant_is_refused(tenant):
    with pytest.raises(Refusal, match="'org' must name one tenant") as caught:
        by_token({} if tenant is None else {"org": tenant}, "stepward/operator", tenant_claim="org")
    assert (caught.value.status, caught.value.code) == (403, "no_tenant")


def test_a_header_can_only_narrow_a_caller():
    def within(tenant, claims, *rights, **headers):
        scopes = [f"stepward/{right}" for right in rights]
        return by_token(claims, *scopes, headers={"stepward-tenant": tenant, **headers}, tenant_claim="org")

    assert within("a", {"org": "a"}).tenant == "a"
    assert within("caf%C3%A9", {}, "all_tenants", "operator").tenant == "café"
    assert within("a", {}, "all_tenants", "approver", "context").rights == {"approver"}
    user = within("a", {}, "all_tenants", "delegate", **{"on-behalf-of": "bo"})
    assert (user.principal, user.tenant, user.rights) == ("bo", "a", {"start"})
    for status, *request in [
        (403, "b", {"org": "a"}, "operator", "delegate"),
        (403, "a", {}, "all_tenants", "context"),
        (400, "", {"org": "a"}, "operator"),
        (400, "M%FCller", {}, "all_tenants", "delegate"),  # in Latin-1; it must not be the same as M%F6ller
    ]:
        with pytest.raises(Refusal, match="Stepward-Tenant") as caught:
            within(*request)
        assert caught.value.status == status


def test_a_grant_confines_a_role_to_one_tenant():
    event = {"requestContext": {"authorizer": {"iam": {"userArn": ROLE}}}, "headers": {}}
    found = identify(event, Settings(principals={**SETTINGS.principals, ROLE: {"tenant": "a"}}))
    assert (found.tenant, found.rights) == ("a", {"start", "approver"})
    with pytest.raises(Refusal, match="several tenants"):
        identify(event, Settings(principals={ROLE: {"tenant": "a"}, next(iter(SETTINGS.principals)): {"tenant": "b"}}))


@pytest.mark.parametrize("authorizer", [None, {}, {"jwt": {"claims": {"scope": "stepward/operator"}}}, {"iam": {}}])
def test_no_authorizer_means_no_caller(authorizer):
    with pytest.raises(Refusal, match="no caller"):
        caller(authorizer)


def test_the_client_signs_and_retries_only_what_is_safe_to_repeat():
    import boto3

    seen = []

    def flaky(method, path, headers, body):
        seen.append(headers)
        return (503, {}, b'{"detail": "later"}') if len(seen) in (1, 3) else (202, {}, b'{"run_id": "r"}')

    with LoopbackServer(0) as server:
        client = Client(server.serve(flaky).url, session=boto3.Session("testing", "testing", region_name="eu-west-1"))
        assert client.start("support", "Hi") == {"run_id": "r"}
        with refused(503):
            client.approve("r-1-0")
    assert (len(seen), seen[0]["Idempotency-Key"]) == (3, seen[1]["Idempotency-Key"])
    assert "/eu-west-1/execute-api/aws4_request" in seen[0]["Authorization"]
    with refused(0, "unreachable"):
        client.cancel("r")
