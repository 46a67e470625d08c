"""What a cancel records and says, with a clean-up and without. `test_undo.py` has what the clean-up reverses."""

import pytest

from support.projects import call

PROJECT = {
    "flow": """
        class Job(Workflow):
            on_cancel = "clean_up"

            work = Agent("Work.", tools=["pay"], initial=True, then="clean_up")
            clean_up = Agent("Say sorry.")

        class Split(Workflow):
            on_cancel = "clean_up"

            work = Parallel([Agent("Read.", tools=["look"])], initial=True)
            clean_up = Agent("Say sorry.")

        plain = Agent("Work.", tools=["pay"])
    """
}
CANCELLED = {"code": "cancelled", "message": "wrong customer"}


def moves(run):
    return [(each["edge"], each.get("reason")) for each in run.facts("moved")]


@pytest.fixture
def stranded(bench):
    """It failed on its way to the clean-up, since nobody said in time whether its payment was made."""
    run = bench.start("job").reply(call("pay", amount=1)).cancel("wrong customer")
    return run.finish({"error": "lost"}, "unknown").expire().resolve(False)


def test_without_a_clean_up_the_run_ends_as_soon_as_no_tool_is_running(bench):
    run = bench.start("plain").reply(call("pay", amount=1)).cancel("wrong customer")
    assert (run.status, run.facts("cancel_requested")) == ("running", [])
    assert (run.finish().status, run.error) == ("cancelled", CANCELLED)


def test_the_reason_goes_with_the_move_to_the_clean_up_and_with_the_ending(bench):
    run = bench.start("job").cancel("wrong customer")
    assert (run.stage, moves(run)) == ("clean_up", [("on_cancel", "wrong customer")])
    assert (run.reply("Sorry.").status, run.error) == ("cancelled", CANCELLED)


def test_a_run_that_is_in_its_clean_up_already_finishes_it(bench):
    run = bench.start("job").reply("Done.").cancel("wrong customer")
    assert (run.route, run.facts("closing"), moves(run)) == ("model", [], [("to", None)])
    assert (run.reply("Sorry.").status, run.error) == ("cancelled", CANCELLED)


def test_the_stage_is_closed_once_however_long_its_tool_takes(bench):
    run = bench.start("job").reply(call("pay", amount=1)).cancel().settle()
    assert (run.stage, len(run.facts("closing"))) == ("work", 1)


def test_a_resume_takes_the_cancel_up_again_with_its_reason(stranded):
    assert (stranded.resume().stage, moves(stranded)) == ("clean_up", [("on_cancel", "wrong customer")])


def test_a_migration_to_a_definition_with_no_clean_up_still_ends_cancelled(bench, stranded, tmp_path):
    flow = 'class Job(Workflow):\n work = Agent("Work.", tools=["pay"], initial=True)'
    stranded.manifest = type(bench)(tmp_path, flow=flow).manifests["job"]
    assert (stranded.resume(migrate=True).status, stranded.error, moves(stranded)) == ("cancelled", CANCELLED, [])


def test_a_branch_stops_and_leaves_the_clean_up_to_its_parent(bench):
    run = bench.start("split")
    run.write(lambda step: step.add({"type": "cancel_requested", "message": "wrong customer", "is_cleaning": False}))
    run.write(lambda step: run.decide(step.on("0")))
    assert (run.run.lanes["0"].route["route"], run.stage) == ("stop", "work")
    assert run.facts("closing") == [{"type": "closing", "status": "cancelled", **CANCELLED}]
    assert run.settle().stage == "clean_up"
