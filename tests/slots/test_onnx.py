"""Where the sentence model comes from, and what compiling says when it cannot be had."""

import hashlib
import shutil
import subprocess
import sys

import pytest

from slots.trades import read, turn
from stepward.slots import encoder
from stepward.slots.encoder import FILES, MINILM, MINILM_SHA256, ModelFiles
from stepward_infra.compiler.build import compile_project
from stepward_infra.compiler.problems import CompileError
from support.projects import write_project

FLOW = """
from stepward.slots import OnnxExtractor

class Gift(BaseModel):
    recipient: str

class Main(Workflow):
    @stage(initial=True, collect=Gift, extractor=OnnxExtractor({}))
    async def intake(self):
        return Transition.complete(self.slots)
"""


def compiled(root, arguments=""):
    return compile_project(write_project(root, flow=FLOW.format(arguments)))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ModelFiles(MINILM, MINILM_SHA256).folder(), tmp_path / "models")


def test_a_folder_in_the_project_needs_no_hub(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(ModelFiles, "_download", None)
    assert compiled(tmp_path, 'folder="models"').sentence_models == {ModelFiles(folder.resolve(), MINILM_SHA256)}
    extractor = sys.modules["state_machines.flow"].Main.intake.options.extractor
    assert read(extractor, turn("gift.recipient", "For Siobhan.")) == {"recipient": "Siobhan"}


def test_a_changed_model_is_refused_until_it_is_pinned_and_then_must_load(tmp_path, folder):
    (folder / FILES[0]).write_bytes(b"not a model")
    digest = hashlib.sha256(b"not a model" + (folder / FILES[1]).read_bytes()).hexdigest()
    with pytest.raises(CompileError, match=f'not the one that is pinned.*sha256="{digest}"'):
        compiled(tmp_path, 'folder="models"')
    with pytest.raises(CompileError, match="cannot be loaded"):
        compiled(tmp_path, f'folder="models", sha256="{digest}"')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('folder="nowhere"', r"flow.py:\d+.*has no onnx/model_quantized.onnx.*run `hf download Xenova"),
        ('"../models"', "a name on the hub"),
        ('sha256="abc"', "64 hexadecimal digits"),
    ],
)
def test_a_bad_source_fails_at_compile(tmp_path, arguments, message):
    with pytest.raises(CompileError, match=message):
        compiled(tmp_path, arguments)


def test_a_hub_that_is_out_of_reach_fails_at_compile(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(CompileError, match=r"could not be fetched.*run `hf download acme/sentences .*pass folder="):
        compiled(tmp_path, '"acme/sentences"')


@pytest.mark.parametrize("package", ["onnxruntime", "huggingface_hub"])
def test_a_missing_extra_fails_at_compile(tmp_path, monkeypatch, package):
    monkeypatch.setattr(encoder, "find_spec", lambda name: None if name == package else name)
    with pytest.raises(CompileError, match=r"pip install 'stepward\[onnx\]'"):
        compiled(tmp_path)


def test_nothing_of_the_extra_is_imported_until_a_reply_needs_it():
    code = "import sys, stepward.handlers.stage, stepward.slots as s; s.OnnxExtractor(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "stepward.slots.onnx" in loaded
    assert not {*encoder.PACKAGES, "huggingface_hub"} & set(loaded)
