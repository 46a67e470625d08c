"""`ForEach`, with the test as each lane's model. `tests/stages/test_each.py` runs it on the state machine."""

import random

import pytest

from stepward import limits

PROJECT = {
    "tools": '''
        @tool(effect="read")
        def look() -> str:
            """Look."""

        @tool(effect="read")
        def look_in_order(ctx: ToolContext) -> str:
            """Look."""
    ''',
    "flow": """
        told = ForEach(items="bill.lines", agent=Agent("Match to {state.order}.", max_turns=1), concurrency=3)
        tooled = ForEach(items="bill.lines", agent=Agent("Match.", tools=["look_in_order"], max_turns=1), concurrency=3)

        class Lines(Workflow):
            match = ForEach(items="bill.lines", agent=Agent("Match.", tools=["look"], max_turns=1), concurrency=3,
                            save_as="matches", initial=True, then="report")

            @stage()
            async def report(self):
                return Transition.complete(self.state.matches)
    """,
}


def start(bench, lines, workflow="lines"):
    return bench.start(workflow, message="", state={"bill": {"lines": lines}})


def working(run):
    return [lane for lane in run.run.branches if not lane.outcome]


def answer(run, lane, text=None, **options):
    """Play that lane's model, which by default shouts its item back."""

    def respond(step):
        step = step.on(lane.branch)
        (item,) = step.lane.history
        step.add(run.response(step, [], text or item["text"].upper(), **options))

    def decide(step):
        run.decide(step.on(lane.branch))

    return run.write(decide).write(respond).write(decide)


def finish(run, choose=lambda lanes: lanes[0]):
    while not run.run.ending:
        while lanes := working(run):
            answer(run, choose(lanes))
        run.settle()
    return run


def begun(run):
    return [each["text"] for each in run.facts("item_began")]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 10])
def test_answers_join_in_order_whichever_lane_is_quickest(bench, count):
    lines = [f"line {number % 4}" for number in range(count)]
    run = start(bench, lines)
    assert len(working(run)) == min(count, 3)
    assert finish(run, random.Random(count).choice).result == [each.upper() for each in lines]
    assert begun(run) == lines


def test_an_item_that_is_not_text_is_given_as_json(bench):
    assert begun(start(bench, [{"a": 1}, " ", None])) == ['{"a":1}', '" "', "null"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({}, "which is not set"),
        ({"bill": {"lines": "abc"}}, "which is not a list"),
        ({"bill": {"lines": [0] * 1001}}, "which has 1001 items: the limit is 1000"),
    ],
)
def test_a_bad_list_takes_on_error_before_any_model_is_asked(bench, state, cause):
    run = bench.start("lines", state=state)
    assert (run.error["message"], begun(run)) == (f"stage 'match' works through 'bill.lines', {cause}", [])


def test_the_limit_itself_is_taken(bench):
    assert len(working(start(bench, [0] * limits.ITEMS))) == 3


def broken_at_c(bench, workflow="lines"):
    run = start(bench, list("abcde"), workflow)
    first, second, third = working(run)
    answer(run, second), answer(run, first), answer(run, third, stop="cut")  # and it has no turn left to try again
    assert run.settle().status == "failed"
    assert run.error["message"].startswith("the item at index 2: ")
    return run


def test_a_resume_repeats_no_finished_item(bench):
    run = finish(broken_at_c(bench).resume())
    assert (run.result, "".join(begun(run))) == (list("ABCDE"), "abcde" + "cde")


def test_an_answer_is_kept_only_for_the_item_that_it_answered(bench):
    run = broken_at_c(bench)
    fork = finish(run.fork(run.run.seq, bill={"lines": list("xbc")}))
    assert (fork.result, "".join(begun(fork))) == (list("XBC"), "abcde" + "xc")


@pytest.mark.parametrize(
    ("workflow", "field", "again"),
    [("told", "order", "abcde"), ("told", "note", "cde"), ("tooled", "order", "abcde"), ("lines", "order", "cde")],
)
def test_an_answer_is_kept_only_while_what_its_agent_could_read_is_unchanged(bench, workflow, field, again):
    run = broken_at_c(bench, workflow)
    fork = run.fork(run.run.seq, **{field: "PO-2"})
    assert fork.activity["items"]["done"] == 5 - len(again)
    assert (finish(fork).result, "".join(begun(fork))) == (list("ABCDE"), "abcde" + again)


def test_answers_that_outgrow_the_state_stop_it_at_once(bench):
    run = start(bench, list("abcdef"))
    for lane in working(run):
        answer(run, lane, "x" * 100_000)
    assert run.settle().error["message"].startswith("the item at index 2: with the answers so far, the state is over")
