"""`Client` returns plain dicts, which fit the types that it declares."""

from collections.abc import Iterator
from typing import get_args, get_type_hints

from pydantic import TypeAdapter

from stepward import Client
from support.projects import call, script


def test_each_answer_is_a_dict_of_its_declared_type(launch):
    cloud = launch(flow='agent = Agent(instructions="Help.", tools=["refund"])')
    run_id, client = cloud.run(script(call("refund", amount=5), "Done.")).run_id, cloud.client("ann")

    def checked(method, *args):
        declared, answer = get_type_hints(getattr(Client, method))["return"], getattr(client, method)(*args)
        if isinstance(answer, Iterator):
            (declared,), answer = get_args(declared), next(answer)
        assert type(answer) is dict
        assert TypeAdapter(declared).validate_python(answer, strict=True) == answer
        return answer

    approval_id = checked("approvals")["approval_id"]
    checked("approval", approval_id)
    checked("approve", approval_id)
    checked("runs")
    cloud.attach(run_id)
    checked("outcome", approval_id)
    checked("wait", run_id)
    checked("delete", run_id, "asked")
    checked("deletion", run_id)
