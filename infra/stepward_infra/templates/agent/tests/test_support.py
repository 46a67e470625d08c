"""The `cloud` fixture runs the compiled state machine and the real handlers, on emulated AWS."""


def refund_of(amount):
    lookup = {"name": "find_order", "args": {"order_id": "A-1001"}}
    refund = {"name": "issue_refund", "args": {"order_id": "A-1001", "amount": amount}}
    model = [{"calls": [lookup]}, {"calls": [refund]}, {"text": "Done."}]
    return {"workflow": "support", "message": "Refund A-1001", "model": model}


def test_a_refund_waits_for_approval_and_is_paid_once(cloud):
    run = cloud.run(refund_of("49.99"))
    assert run.paused_for == "approval"
    assert cloud.calls("issue_refund") == []

    run.approve(by="finance")
    assert run.status == "completed"
    assert [result["status"] for result in run.tool_results] == ["ok", "ok"]
    assert len(cloud.calls("issue_refund")) == 1


def test_a_refund_of_more_than_the_order_cost_is_never_paid(cloud):
    run = cloud.run(refund_of("50"))
    assert run.status == "rejected"
    assert "as_ordered" in run.error["message"]
    assert cloud.calls("issue_refund") == []


def test_an_order_is_not_refunded_again_in_another_run(cloud):
    cloud.run(refund_of("49.99")).approve(by="finance")
    assert "one_refund" in cloud.run(refund_of("49.99")).error["message"]
