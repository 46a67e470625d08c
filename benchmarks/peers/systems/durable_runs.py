"""The durable SDK through whole runs, on AWS's own test runner. Each wait is a bare callback, which is its cheapest."""

import logging
import queue

import work
from aws_durable_execution_sdk_python import durable_execution
from aws_durable_execution_sdk_python_testing.runner import DurableFunctionTestRunner


def counts(plan: list[str]) -> dict[str, int]:
    """`plan` is what the run does in turn: "model", "tool" or "wait"."""
    returned = queue.SimpleQueue()
    results = {"model": {"name": "fetch", "args": {"key": "key-0"}, "id": work.call_id()}, "tool": work.result("key-0")}

    @durable_execution
    def handler(event, context):
        for number, kind in enumerate(plan):
            if kind == "wait":
                context.create_callback(name=str(number)).result()
            else:
                context.step(lambda _, kind=kind: results[kind], name=kind)

    def invocation(event, context):
        returned.put(answer := handler(event, context))
        return answer

    with DurableFunctionTestRunner(invocation, poll_interval=0.05) as runner:
        execution, invocations = runner.run_async("{}"), 1
        while returned.get(timeout=60)["Status"] == "PENDING":
            waits = [number for number, kind in enumerate(plan) if kind == "wait"]
            runner.send_callback_success(runner.wait_for_callback(execution, str(waits[invocations - 1])), b"yes")
            invocations += 1
        operations = runner.wait_for_result(execution).operations
    return {
        "durable_operations": 1 + len(operations),  # the runner leaves the execution's own out
        "durable_bytes": sum(len(each.result or "") for each in operations),
        "lambda_invocations": invocations,
    }


logging.disable()
work.pause(counts=counts)
