"""`stepward dev` follows edits."""

import json

import pytest

from stepward import Client
from support.projects import write_project

FLOW = """
    class Flow(Workflow):
        @stage(initial=True)
        async def greet(self):
            return Transition.complete(["{word}", await self.ask("Name?")])
"""


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, flow=FLOW.format(word="old"))


def test_it_reloads_keeps_its_runs_and_outlives_an_error(serving, project):
    def greeting(run):
        client.wait(run["run_id"])
        client.send(run["run_id"], "Ada")
        return client.wait(run["run_id"])["result"][0]

    with serving("dev") as dev:
        client = Client(dev.ready["url"])
        begun = client.wait(client.start("flow")["run_id"])
        write_project(project, flow=FLOW.replace('complete(["{word}",', 'to("nowhere") or (['))
        failed = json.loads(dev.stdout.readline())
        assert (failed["event"], "flow.py" in failed["error"]) == ("reload_failed", True)
        assert greeting(client.start("flow")) == "old"
        write_project(project, flow=FLOW.format(word="new"))
        assert json.loads(dev.stdout.readline())["event"] == "reloaded"
        assert (greeting(begun), greeting(client.start("flow"))) == ("old", "new")
