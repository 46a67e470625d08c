"""The layer of `OnnxExtractor`, from one synth of the motor claim example."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from cdk.stacks import Synthesised, new_stack
from stepward import DefinitionError
from stepward.slots.encoder import FILES, MINILM, MINILM_SHA256, ModelFiles
from stepward_infra.cdk import lambdas, onnx_layer
from stepward_infra.cdk.layer import Layer
from support.projects import REPO

EXAMPLE = REPO / "examples/motor_claim"
MODELS = [ModelFiles(MINILM, MINILM_SHA256)]
BARE = """
import importlib.util, json, runpy, sys
sys.path[:0] = sys.argv[1:3]
from state_machines.motor_claim import MotorClaim
assert not importlib.util.find_spec("huggingface_hub") and "onnxruntime" not in sys.modules
trades, extractor = runpy.run_path(sys.argv[3]), MotorClaim.intake.options.extractor
print(json.dumps([[trades["read"](extractor, turn), wanted] for turn, wanted in trades["cases"](trades["SENSED"])]))
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    from stepward_infra import Stepward

    return Stepward(new_stack(tmp_path_factory.mktemp("onnx")), "Agents", root=EXAMPLE)


@pytest.fixture(scope="module")
def stack(kit):
    return Synthesised(kit.node.scope)


def test_only_the_stage_lambda_has_the_layer(stack):
    functions = stack.of("Lambda::Function", "Agents")
    having = {name: each["Properties"]["Layers"] for name, each in functions.items()}
    assert having.pop("AgentsStageFunction") == ["<AgentsLayer>", "<AgentsOnnxLayer>"]
    assert {tuple(each) for each in having.values()} == {("<AgentsLayer>",)}
    assert stack.function("stage")["Architectures"] == ["x86_64"]


@pytest.mark.skipif(not onnx_layer.is_like_lambda(), reason="the layer is for Linux on x86_64")
def test_the_stage_reads_replies_with_nothing_but_its_layers(stack, tmp_path):
    for layer in stack.properties("Lambda::LayerVersion"):
        stack.archive(layer["Content"]["S3Key"]).extractall(tmp_path / "opt")
    stack.archive(stack.function("stage")["Code"]["S3Key"]).extractall(tmp_path / "task")
    paths = tmp_path / "task", tmp_path / "opt/python", REPO / "tests/slots/trades.py"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", BARE, *paths], env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    # On Python 3.11 it is an older onnxruntime, whose rounding may take a reply under a threshold.
    assert [each for each in results if each[0] not in (None, each[1])] == []
    assert sum(found is not None for found, _ in results) >= 0.9 * len(results) > 20


def test_both_layers_count_towards_lambdas_limit(kit, monkeypatch):
    made = kit._lambdas
    monkeypatch.setattr(lambdas, "UNZIPPED_BYTES", sum(layer.unzipped_bytes for layer in made._stage_layers))
    with pytest.raises(DefinitionError, match=r"the stage Lambda and the layers are \d+ MB unzipped"):
        made._function(kit, "stage")


def test_the_pins_are_what_is_locked():
    locked = {line.partition(" ;")[0] for line in (REPO / "requirements.lock").read_text().splitlines()}
    assert {f"{name}=={version}" for name, version in onnx_layer.PINS.items()} <= locked


def holding(tmp_path, *packages):
    with zipfile.ZipFile(tmp_path / "layer.zip", "w") as archive:
        for package in packages:
            archive.writestr(f"python/{package}.dist-info/METADATA", "")
    return Layer(tmp_path / "layer.zip", "", 0, frozenset())


@pytest.mark.parametrize(
    ("packages", "python", "architecture", "message"),
    [
        ([], "3.13", "arm64", "needs x86_64.*leave architecture= out"),
        ([], "3.99", "x86_64", "cannot be built for Python 3.99.*pass a runtime="),
        (["numpy-2.0.0"], "3.11", "x86_64", r"brings numpy 2.0.0.*put the line `numpy==1.26.4`"),
    ],
)
def test_what_the_runtime_could_not_load_is_refused(tmp_path, packages, python, architecture, message):
    with pytest.raises(DefinitionError, match=message):
        onnx_layer.build_onnx_layer(MODELS, holding(tmp_path, *packages), python, architecture)


@pytest.mark.skipif(not onnx_layer.is_like_lambda(), reason="the layer is for Linux on x86_64")
def test_synth_tries_each_model_in_the_layer(kit, tmp_path):
    base, onnx = kit._lambdas._stage_layers
    with zipfile.ZipFile(tmp_path / "layer.zip", "w") as broken, zipfile.ZipFile(onnx.path) as whole:
        for name in whole.namelist():
            broken.writestr(name, b"not a model" if name.endswith(FILES[0]) else whole.read(name))
    with pytest.raises(DefinitionError, match=r"cannot load its model .*INVALID_PROTOBUF"):
        onnx_layer._try_out(replace(onnx, path=tmp_path / "layer.zip"), base, f"3.{sys.version_info.minor}")
