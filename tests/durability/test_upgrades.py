from stepward.storage.machine import Machine
from support.projects import TOOLS, call, refused, script, until, write_project

OLD = """
    class Flow(Workflow):
        first = Agent(initial=True, instructions="Old.", tools=["pay", "refund"], then="second")
        second = Agent(instructions="Old second.")
"""
NEW = OLD.replace("Old", "New")


def redeploy(cloud, **sources):
    write_project(cloud.root, **sources)
    cloud.deploy()


def test_a_paused_run_finishes_on_the_code_and_graph_that_it_began_with(launch):
    cloud = launch(flow=OLD)
    run = cloud.run(script(call("refund", amount=1), "One.", "Two.", workflow="flow"))
    redeploy(cloud, flow='flow = Agent(instructions="New.")', tools=TOOLS.replace("refund", "repay"))
    cloud.cool()
    assert (run.approve().tool_results[0]["data"], run.path) == ({"refunded": "1"}, ["first", "second"])
    assert cloud.run(script("Hi.", workflow="flow")).definition != run.definition


def test_a_changed_definition_needs_migrate_and_that_repeats_no_payment_unasked(launch):
    cloud = launch(flow=OLD)
    run = cloud.run(script(call("pay", amount=1), call("refund", amount=1), "One.", "Two.", workflow="flow")).expire()
    redeploy(cloud, flow=NEW)
    for go_on in (run.resume, lambda: run.fork(run.seq)):
        with refused(409, "definition_changed"):
            go_on()
    with refused(409, "effect_would_repeat"):
        run.resume(migrate=True)
    run.resume(migrate=True, acknowledge=[run.tool_results[0]["call_id"]])
    assert (run.result, [request.system for request in run.model_requests][2:]) == ("Two.", ["New.", "New second."])


def test_migrating_repeats_no_payment_that_has_moved_to_a_later_stage(launch):
    cloud = launch(flow=OLD)
    run = cloud.run(script(call("pay", amount=1), "One.", workflow="flow", breakpoints=["second"]))
    redeploy(cloud, flow=OLD.replace('"Old second."', '"Pay.", tools=["pay"]'))
    with refused(409, "effect_would_repeat"):
        run.resume(migrate=True)


def test_a_run_at_a_breakpoint_migrates_and_its_old_execution_stops(launch):
    cloud = launch(flow=OLD)
    run = cloud.run(script("One.", "Two.", workflow="flow", breakpoints=["second"]))
    old = cloud.time.load(run.run_id)
    redeploy(cloud, flow=NEW)
    assert run.resume(migrate=True).model_requests[-1].system == "New second."
    until(lambda: Machine(cloud.aws).status(old) != "RUNNING")  # `resume` waits only for the new execution
    assert sorted(
        event["type"]
        for event in run._events(run._executions)
        if event["type"] in ("ExecutionFailed", "ExecutionSucceeded")
    ) == ["ExecutionFailed", "ExecutionSucceeded"]


def test_migrating_cannot_skip_a_gate_that_the_new_definition_adds(launch):
    cloud = launch(flow=OLD)
    run = cloud.run(script(workflow="flow", breakpoints=["first"]))
    gate = """
        proofs = ["gate:first -> [pay]"]
        gate = Agent(initial=True, instructions="Check.", then="first")
    """
    redeploy(cloud, flow=NEW.replace("initial=True, ", "") + gate)
    with refused(409, "proof_would_break"):
        run.resume(migrate=True)
    redeploy(cloud, flow='flow = Agent(instructions="New.")')
    with refused(409, "cannot_migrate"):
        run.resume(migrate=True)


def test_a_run_started_in_the_middle_of_a_deploy_pins_what_really_runs(launch):
    cloud = launch(flow=OLD)
    old_api = cloud.deployment
    redeploy(cloud, flow='flow = Agent(instructions="New.")')
    new, cloud.deployment = cloud.deployment, old_api
    run = cloud.run(script("Hi.", workflow="flow"))
    assert (run.result, run.definition) == ("Hi.", new.compiled.manifests["flow"].graph.definition)
