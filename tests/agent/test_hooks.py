import json

import boto3

from stepward_infra.local.recording import stored_items
from support.projects import call, script

FLOW = 'agent = Agent(instructions="Help.", tools=["refund"])'


def printed(cloud):
    return [line for line in cloud.logs if "heard" in line]


def test_hooks_hear_of_approvals_pauses_messages_and_endings(launch):
    hooks = """
        import json

        @on("approval_requested")
        async def ask(event):
            print(json.dumps({"heard": event.name, "tool": event.approval.name, "url": event.callback_url}))

        @on("paused", "message")
        @on("ended")
        def tell(event):
            print(json.dumps({"heard": event.name, "what": event.paused_for or event.message or event.status}))
    """
    cloud = launch(flow=FLOW, hooks=hooks)
    run = cloud.run(script(call("refund", amount=1), "Done.", approvals=["approve"]))
    assert printed(cloud) == [
        {"heard": "approval_requested", "tool": "refund", "url": run.callback_urls[0]},
        {"heard": "paused", "what": "approval"},
        {"heard": "message", "what": "Done."},
        {"heard": "ended", "what": "completed"},
    ]


def test_only_a_failing_hook_is_retried_each_time_with_a_new_link_and_it_never_holds_the_run_up(launch):
    hooks = """
        import json

        @on("approval_requested")
        def broken(event):
            print(json.dumps({"heard": event.event_id, "url": event.callback_url}))
            raise OSError("mail is down")
    """
    cloud = launch(flow=FLOW, hooks=hooks)
    run = cloud.run(script(call("refund", amount=1), "Done."))
    links = {line["url"] for line in printed(cloud)}
    assert (len(links), len({line["heard"] for line in printed(cloud)}), len(run.callback_urls)) == (8, 1, 1)
    stored = json.dumps(list(stored_items(cloud)))
    assert not any(url.rpartition("/")[2] in stored for url in links)
    assert run.approve().status == "completed"


def test_callbacks_can_be_turned_off_and_self_approval_on(launch):
    run = launch({"callbacks": False, "self_approval": True}, flow=FLOW).run(script(call("refund", amount=1), "Done."))
    assert (run.callback_urls, run.approve(by="user").status) == ([], "completed")


def test_the_sweeper_gives_up_on_a_broken_ending_hook_after_a_day(launch):
    cloud = launch(flow=FLOW, hooks='@on("ended")\ndef broken(event):\n    print(\'{"heard": 1}\')\n    raise OSError')
    cloud.run(script("Done."))
    tries = []
    for hours in (0, 24, 0):
        cloud.advance(hours * 3600)
        cloud.sweep()
        tries.append(len(printed(cloud)))
    assert tries == [9, 10, 10]


def test_the_topic_hears_of_an_approval_its_reminder_and_its_escalation_once_each(launch):
    policy = """
        @rule
        def chased(call, run):
            return Decision.interrupt("r", group="buyers", remind_after=60, escalate_after=120, escalate_to="chiefs")
    """
    cloud = launch({"topic_arn": "arn:aws:sns:us-east-1:123456789012:approvals"}, flow=FLOW, policy=policy)
    sns, sqs = boto3.Session().client("sns"), boto3.Session().resource("sqs")
    queue = sqs.create_queue(QueueName="inbox")
    sns.subscribe(
        TopicArn=sns.create_topic(Name="approvals")["TopicArn"], Protocol="sqs", Endpoint=queue.attributes["QueueArn"]
    )
    run = cloud.run(script(call("refund", amount=1), "Done.")).advance(90).advance(3600)
    notices = [json.loads(each.body) for each in queue.receive_messages(MaxNumberOfMessages=10)]
    assert [(each["Subject"], json.loads(each["Message"]).get("escalated_to")) for each in notices] == [
        ("Approval needed: refund", None),
        ("Approval still needed: refund", None),
        ("Approval escalated: refund", "chiefs"),
    ]
    assert run.approve(groups=["chiefs"]).status == "completed"
