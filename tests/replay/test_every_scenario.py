"""Each scenario in the repository, recorded and replayed, shows no difference. `make test-replay` plays them all."""

import os
import random
import shutil

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.replay.player import replay
from stepward_infra.replay.recording import Recording
from stepward_infra.replay.scenarios import write_scenario
from support.projects import REPO
from support.stored_runs import restore

_HOMES = ("", "examples/*/", "infra/stepward_infra/templates/*/", "tests/released/projects/*/")
SCENARIOS = sorted(file.relative_to(REPO) for home in _HOMES for file in REPO.glob(f"{home}events/scenarios/*"))
WHOLE = os.environ.get("STEPWARD_REPLAY") == "all"
SHARE = random.Random(20).sample([each for each in SCENARIOS if "payables" not in each.parts], 3)


def project_of(scenario, folder):
    home = REPO / scenario.parents[2]
    if "templates" in scenario.parts:
        assert CliRunner().invoke(app, ["init", str(folder), "--template", home.name]).exit_code == 0
        return folder
    if home == REPO:
        for name in ("functions", "state_machines", "events"):
            shutil.copytree(home / name, folder / name)
        (folder / "infra").mkdir()
        shutil.copy(home / "infra/local.py", folder / "infra")
        return folder
    return shutil.copytree(home, folder)


@pytest.mark.parametrize("scenario", SCENARIOS if WHOLE else SHARE, ids=str)
def test_it_replays_with_no_difference(scenario, tmp_path):
    if "sandbox" in scenario.parts:
        pytest.importorskip("wasmtime")
    root = project_of(scenario, tmp_path / "project")
    with LocalCloud(root) as cloud:
        recording = Recording(cloud.run(f"events/scenarios/{scenario.name}").ledger)
    (outcome,) = replay(root, [recording])
    assert (outcome.result, outcome.difference, outcome.stopped) == ("same", None, None)
    if WHOLE:  # a made-up value cannot be known to pass a Vaulted slot's validators
        unmet = write_scenario(root, recording, root / "again.yaml")
        assert not unmet or any("a value in the vault" in part for part in outcome.not_compared)


def test_the_stored_runs_of_format_1_replay():
    folder = REPO / "tests/formats/format1"
    with LocalCloud(folder / "project") as cloud:
        views = restore(cloud, folder / "stored.json")
        recordings = [Recording(list(cloud.client().events(view["run_id"]))) for view in views.values()]
    outcomes = replay(folder / "project", recordings)
    assert [(each.result, each.difference, each.stopped) for each in outcomes] == [("same", None, None)] * 5
