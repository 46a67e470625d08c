import hashlib
from functools import partial

import pytest

from stepward import limits
from stepward.api.business_keys import run_id_of
from stepward.api.files import Files
from stepward_infra.local.cloud import LocalCloud
from support.projects import race, refused, winners, write_project

SOURCES = {
    "flow": """
        chat = Agent(instructions="Help.", chat=True)

        class Pin(Workflow):
            @stage()
            async def work(self):
                await self.ask("PIN?", sensitive=True)
                return Transition.complete(None)
    """,
    "model": 'from stepward.models import ScriptedModel\nmodel = ScriptedModel([{"text": "Hi."}] * 9)',
}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("project"), **SOURCES)
    with LocalCloud(root, timeout=120, file_sources=["inbox"]) as opened:
        if "inbox" not in [each["Name"] for each in opened.aws.client("s3").list_buckets()["Buckets"]]:
            opened.aws.client("s3").create_bucket(Bucket="inbox")
        yield opened


def pdf(cloud, name, text):
    cloud.aws.client("s3").put_object(Bucket="inbox", Key=name, Body=b"%PDF-" + text.encode())
    return {"bucket": "inbox", "key": name}


def digest(text):
    return hashlib.sha256(b"%PDF-" + text.encode()).hexdigest()


def kept(cloud, root):
    found = cloud.aws.client("s3").list_objects_v2(Bucket=cloud.aws.settings.bucket, Prefix=f"files/{root}/")
    return {each["Key"].rpartition("/")[2] for each in found.get("Contents", ())}


def start(cloud, *files, idempotency_key="", **body):
    return cloud.client().request("POST", "/runs", {"workflow": "chat", "files": files, **body}, key=idempotency_key)


def send(cloud, run, *files, key="", **body):
    cloud.client().request("POST", f"/runs/{run.run_id}/messages", {"files": files, **body}, key=key)
    return run.wait()


def test_files_are_shown_with_their_messages_and_erased(cloud):
    run = cloud.attach(start(cloud, pdf(cloud, "in/a.pdf", "a"))["run_id"])
    send(cloud, run, pdf(cloud, "4111 1111 1111 1111.pdf", "b"), message="And this")
    first, second = run.files
    assert first == {"name": "a.pdf", "media_type": "application/pdf", "size": 6, "sha256": digest("a")}
    assert second["name"].startswith("<VAULT:")
    assert [(each["content"], each.get("files")) for each in run.messages] == [
        ("", [first]),
        ("Hi.", None),
        ("And this", [second]),
        ("Hi.", None),
    ]
    assert kept(cloud, run.run_id) == {digest("a"), digest("b")}
    cloud.client().erase(run.cancel().fork(0).cancel().run_id)
    assert kept(cloud, run.run_id) == set()


@pytest.mark.parametrize(("how", "status"), [({"key": "same"}, 409), ({"idempotency_key": "same"}, 422)])
def test_a_repeated_start_is_compared_by_its_bytes_and_keeps_nothing(cloud, how, status):
    run = cloud.attach(start(cloud, pdf(cloud, "a.pdf", "a"), **how)["run_id"])
    assert start(cloud, pdf(cloud, "copy.pdf", "a"), **how)["run_id"] == run.run_id
    with refused(status):
        start(cloud, pdf(cloud, "a.pdf", "changed"), **how)
    assert kept(cloud, run.run_id) == {digest("a")}
    cloud.client().erase(run.cancel().run_id)
    with refused(status):
        start(cloud, pdf(cloud, "a.pdf", "a"), **how)
    assert kept(cloud, run.run_id) == set()


def test_a_repeated_message_is_compared_by_its_bytes(cloud):
    run = cloud.attach(start(cloud, message="Hi")["run_id"])
    for name in ("a.pdf", "copy.pdf"):
        send(cloud, run, pdf(cloud, name, "a"), key="k")
    with refused(422, "idempotency_key_reused"):
        send(cloud, run, pdf(cloud, "a.pdf", "changed"), key="k")
    assert (len(run.files), kept(cloud, run.run_id)) == (1, {digest("a")})


def test_the_files_of_starts_that_lost_a_race_go_with_erase(cloud):
    outcomes = race(*(partial(start, cloud, pdf(cloud, f"{n}.pdf", str(n)), key="race") for n in range(3)))
    (winner,) = winners(outcomes)
    run = cloud.attach(outcomes[winner]["run_id"])
    assert [each["sha256"] for each in run.files] == [digest(str(winner))]
    cloud.client().erase(run.cancel().run_id)
    assert kept(cloud, run.run_id) == set()


def test_a_message_that_is_overtaken_by_erase_takes_its_files_back(cloud, monkeypatch):
    run, keep = cloud.attach(start(cloud, message="Hi")["run_id"]), Files.keep

    def late(*args):
        client = cloud.client()
        race(lambda: client.erase(client.wait(client.cancel(run.run_id)["run_id"])["run_id"]))
        keep(*args)

    monkeypatch.setattr(Files, "keep", late)
    with refused(409):
        send(cloud, run, pdf(cloud, "a.pdf", "a"))
    assert (len(run.facts("erased")), kept(cloud, run.run_id)) == (1, set())


def test_a_refused_start_keeps_no_file_and_does_not_take_its_key(cloud):
    good = pdf(cloud, "a.pdf", "a")
    for bad in ({"breakpoints": ["nowhere"]}, {"files": [good, {"bucket": "inbox", "key": "missing"}]}):
        with refused(422):
            start(cloud, good, key="refused", **bad)
    assert kept(cloud, run_id_of("chat", "refused")) == set()
    assert cloud.attach(start(cloud, good, key="refused")["run_id"]).paused_for == "reply"


def test_limits_on_a_message_and_on_a_run(cloud):
    files = [pdf(cloud, f"{n}.pdf", "a") for n in range(limits.FILES_IN_RUN)]
    most = files[: limits.FILES_IN_MESSAGE]
    with refused(422, match=f"files.* {limits.FILES_IN_MESSAGE} "):
        start(cloud, *most, most[0])
    run = cloud.attach(start(cloud, *most)["run_id"])
    with refused(422, match="message, or files"):
        send(cloud, run)
    for first in range(len(most), len(files), len(most)):
        send(cloud, run, *files[first : first + len(most)])
    with refused(422, "too_many_files", match=str(limits.FILES_IN_RUN)):
        send(cloud, run, pdf(cloud, "b.pdf", "b"))
    assert kept(cloud, run.run_id) == {digest("a")}


def test_a_secret_can_have_no_files(cloud):
    run = cloud.attach(start(cloud, workflow="pin")["run_id"])
    with refused(409, "files_unread"):
        send(cloud, run, pdf(cloud, "a.pdf", "a"), message="1234")


def test_an_event_may_name_files(cloud):
    event = {"start": {"workflow": "chat", "key": "e1", "files": [pdf(cloud, "a.pdf", "a")]}}
    assert cloud.attach(cloud.invoke("api", event)["run_id"]).files[0]["sha256"] == digest("a")
