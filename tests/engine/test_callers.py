"""What rules and limits know of the caller's tenant and claims."""

import pytest

from support.projects import call

PROJECT = {
    "flow": 'agent = Agent("Help.", tools=["pay", "look"])',
    "policy": """
        once = OncePer(["to"], tools=["pay"])
        ours = Limit(100, of={"pay": "amount"}, per="tenant")
        everyone = Limit(1000, of={"pay": "amount"}, per="deployment")

        @rule(tools=["look"])
        def who(call, run):
            return Decision.reject(f"{run.tenant!r} on {run.claims.get('plan')}")
    """,
}


def reserved(run):
    return {each["invariant"]: each for each in run.reply(call("pay", amount=1)).facts("decision")[0]["reserves"]}


def test_every_count_is_the_tenants_own_but_the_deployments(bench):
    found = reserved(bench.start(tenant="acme"))
    assert {name: (each.get("tenant"), each["per"]) for name, each in found.items()} == {
        "once": ("acme", {"to": '"shop"'}),
        "ours": ("acme", {"tenant": '"acme"'}),
        "everyone": (None, {}),
    }


@pytest.mark.parametrize(
    ("token", "told"), [({"tenant": "acme", "claims": {"plan": "gold"}}, "'acme' on gold"), ({}, "'' on None")]
)
def test_a_rule_is_told_the_tenant_and_the_claims(bench, token, told):
    assert bench.start(**token).reply(call("look")).error["message"] == told
