import pytest

from support.projects import call, script, turn

FALLBACKS = [
    "max_turns",
    "budget",
    "timeout",
    "error",
    "policy_rejected",
    "approval_denied",
    "violation",
    "guard_failed",
]
EDGES = ", ".join(f'on_{name}="after_{name}"' for name in FALLBACKS)
LANDINGS = "".join(f'    after_{name} = Agent(instructions="{name}")\n' for name in FALLBACKS)
OPTIONS = '"Work.", tools=["look", "pay", "refund"], requires=["ready"], max_turns=2, budget=Budget(tool_calls=2)'

PROJECT = {
    "flow": f"""
class Caught(Workflow):
    work = Agent({OPTIONS}, initial=True, {EDGES})
{LANDINGS}
uncaught = Agent({OPTIONS})

triage = Agent(instructions="Sort it.", tools=["look"], save_as="kind", handoffs=["closer"])
billing = Agent(instructions="It is {{state.kind}}.", tools=["pay"])
closer = Agent(instructions="Say goodbye.")
desk = triage >> billing >> closer
""",
    "policy": """
        @rule(tools=["pay"])
        def limit(call, run):
            return Decision.reject("too much") if call.args["amount"] > 100 else None
    """,
}
CAUSES = {
    "max_turns": ("failed", [call("look"), call("look")], {}),
    "budget": ("failed", [turn(*[call("look")] * 3)], {}),
    "timeout": ("failed", [call("refund", amount=1)], {"approvals": ["expire"]}),
    "error": ("failed", [], {}),  # the script has no turn to give
    "policy_rejected": ("rejected", [call("pay", amount=101)], {}),
    "approval_denied": ("rejected", [call("refund", amount=1)], {"approvals": ["deny"]}),
    "violation": ("rejected", [call("charge", amount=1)], {}),
    "guard_failed": ("rejected", [], {"context": {"ready": False}}),
}


@pytest.mark.parametrize("name", FALLBACKS)
def test_a_fallback_takes_its_edge_or_ends_the_run(shared, name):
    status, turns, more = CAUSES[name]
    scenario = {**script(*turns, workflow="uncaught", context={"ready": True}), **more}
    run = shared.run(scenario)
    assert (run.status, run.error["code"]) == (status, name)
    run = shared.run(
        {**scenario, "workflow": "caught", "model": {"work": scenario["model"], f"after_{name}": [{"text": "Sorry."}]}}
    )
    assert (run.status, run.path) == ("completed", ["work", f"after_{name}"])
    messages = run.model_requests[-1].messages
    assert sum(len(message.calls) for message in messages) == sum(len(message.results) for message in messages)
    assert {name for _, name, _ in shared.world.calls} <= {"look"}


def test_a_chain_passes_on_the_conversation_and_the_state(shared):
    run = shared.run(script("billing", call("pay", amount=1), "Paid.", "Bye.", workflow="desk"))
    assert (run.result, run.path) == ("Bye.", ["triage", "billing", "closer"])
    second = run.model_requests[1]
    assert (second.system, [tool.name for tool in second.tools]) == ("It is billing.", ["pay"])
    assert [message.role for message in second.messages] == ["user", "assistant", "user"]
