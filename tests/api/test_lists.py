"""The lists of runs are spread over keys, and read as one."""

from collections import Counter
from itertools import count

import pytest

from stepward.storage.lists import SPREAD, Lists
from stepward_infra.deployments import Deployment, _needs
from stepward_infra.local.moto_patches import SharedClients
from support.projects import call, script
from support.rows import listing, make_old, put_as_first_release, requests

FLOW = 'agent = Agent(instructions="Help.", tools=["refund"])'
ROUND = SPREAD + 2


def seed(cloud, rows, old=lambda n: False):
    for n, row in enumerate(rows):
        put_as_first_release(cloud.aws, row) if old(n) else Lists(cloud.aws).put(row, 0)
    return [row["run_id"] for row in rows]


def pages(cloud, limit):
    query = {"limit": limit}
    while query.get("cursor", "") is not None:
        page = cloud.client().request("GET", "/runs", query=query)
        yield [row["run_id"] for row in page["runs"]]
        query["cursor"] = page["next"]


def test_no_key_takes_much_more_than_its_share(launch):
    cloud = launch(flow=FLOW)
    seed(cloud, [listing(n, attention=("open", "approval", "waiting")[n % 3], due=2**32) for n in range(300)])
    items = cloud.aws.client("dynamodb").scan(TableName=cloud.aws.settings.index_table)["Items"]
    for index, lists in (("listed", 1), ("attention", 4)):
        keys = Counter(item[index]["S"] for item in items if index in item)
        assert len(keys) == lists * SPREAD
        assert max(keys.values()) < 2 * keys.total() / len(keys)


@pytest.mark.parametrize("old", [lambda n: False, lambda n: n % 3 == 0, lambda n: True], ids=["new", "mixed", "old"])
def test_pages_are_newest_first_and_each_takes_one_round_of_requests(launch, old):
    cloud = launch(flow=FLOW)
    ids = seed(cloud, [listing(n) for n in range(170)], old)
    with requests() as seen:
        assert list(pages(cloud, 50)) == [ids[first : first + 50] for first in range(0, 170, 50)]
    assert seen["Query index"] == 4 * ROUND


def test_rows_that_all_fall_under_one_key_are_listed_in_further_rounds(launch, monkeypatch):
    cloud = launch(flow=FLOW)
    rows = [listing(n) for n in range(80)]
    with monkeypatch.context() as narrowed:
        narrowed.setattr("stepward.storage.lists.SPREAD", 1)
        newer = seed(cloud, rows[:60])
    older = seed(cloud, rows[60:], old=lambda n: n % 2)
    assert [row["run_id"] for row in Lists(cloud.aws).newest("runs", wanted=10)] == newer + older


@pytest.mark.parametrize("to_old", [False, True])
def test_rows_that_change_keys_between_any_two_requests_are_listed_once(launch, to_old):
    cloud, rows = launch(flow=FLOW), [listing(n) for n in range(12)]
    for moment in range(2 * ROUND):
        ids, queries = seed(cloud, rows, lambda n: not to_old), count()

        def move(name, moment=moment, queries=queries):
            if name == "Query index" and next(queries) == moment:
                seed(cloud, rows, lambda n: to_old)

        with requests(move):
            assert [run_id for page in pages(cloud, 7) for run_id in page] == ids, moment


def test_open_runs_under_any_key_are_in_the_inbox_and_keep_their_versions(launch):
    cloud = launch(flow=FLOW)
    gated = [cloud.run(script(call("refund", amount=1))).run_id for _ in range(2)]
    paused = [cloud.run(script(breakpoints=["agent"])).run_id for _ in range(2)]
    cloud.run(script("Done."))
    make_old(cloud.aws, gated[1])
    make_old(cloud.aws, paused[1])
    for client in (cloud.client(), cloud.client("user", rights=[])):
        assert [each["run_id"] for each in client.approvals()] == gated[::-1]
    needs, _ = _needs(SharedClients(), Deployment("local", "Stack", cloud.aws.settings))
    assert needs[cloud.time.load(gated[0]).machine] == sorted(gated + paused)
