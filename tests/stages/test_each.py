"""`ForEach` on the state machine. `tests/engine/test_each.py` has its decisions."""

from support.projects import TOOLS, until

PROJECT = {
    "flow": """
        class Lines(Workflow):
            match = ForEach(items="lines", agent=Agent("Match.", tools=["look"]), concurrency=4, save_as="matches",
                            reduce="".join, initial=True)

        class Slow(Workflow):
            match = ForEach(items="lines", agent=Agent("Match.", tools=["look"], express=False), concurrency=2,
                            initial=True)

        class Frugal(Workflow):
            match = ForEach(items="lines", agent=Agent("Match.", budget=Budget(tokens=25)), concurrency=1, initial=True)
    """,
    "tools": TOOLS,
    "policy": """
        @rule(tools=["look"])
        def sensitive(call, run):
            return Decision.interrupt("sensitive") if call.args["key"] == "salary" else None
    """,
    "model": """
        from stepward.models import ModelError, ModelResponse, ToolCall, Usage

        class Shouter:
            '''It looks "salary" up first, and cannot say "x" the first time.'''
            broken = set()

            def complete(self, request):
                item = request.messages[0].text
                if item == "x" and request.run_id not in self.broken:
                    self.broken.add(request.run_id)
                    raise ModelError("not now")
                if item == "salary" and len(request.messages) == 1:
                    return ModelResponse(calls=[ToolCall("look", {"key": item})])
                return ModelResponse(text=item.upper(), usage=Usage(10, 0))

        model = Shouter()
    """,
}


def lines(shared, items, workflow="lines"):
    return shared.run({"workflow": workflow, "context": {"lines": list(items)}})


def test_each_further_item_costs_the_same_and_no_standard_transition(shared):
    runs = [lines(shared, "ab" * pairs) for pairs in (4, 8, 24)]
    assert [run.result for run in runs] == ["AB" * pairs for pairs in (4, 8, 24)]
    few, more, most = (run.usage for run in runs)
    assert most["lambda_invocations"] - more["lambda_invocations"] <= 32 * 2.5
    assert most["transitions"] == few["transitions"]


def test_a_resume_asks_about_no_finished_item(shared):
    run = lines(shared, "abcdefx")
    assert (run.status, run.error["message"][:20]) == ("failed", "the item at index 6:")
    answered = len(run.facts("item_answered"))
    assert answered >= 3
    assert run.resume().result == "ABCDEFX"
    assert len(run.facts("item_began")) == 7 + 7 - answered


def test_an_item_waits_for_its_approval_while_the_others_go_on(shared):
    run = shared.start({"workflow": "slow", "context": {"lines": ["salary", *"abc"]}})
    until(lambda: len(run.facts("item_answered")) == 3)
    assert run.wait().activity["items"] == {"done": 3, "count": 4}
    assert run.approve().result == ["SALARY", *"ABC"]


def test_a_budget_is_for_the_whole_list(shared):
    run = lines(shared, "abcdef", "frugal")
    assert (run.error["code"], len(run.facts("item_answered"))) == ("budget", 2)
