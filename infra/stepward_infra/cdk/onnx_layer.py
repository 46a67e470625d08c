"""The layer of `OnnxExtractor`: onnxruntime and the project's sentence models. Only the stage Lambda has it."""

import platform
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Collection

from stepward.errors import DefinitionError
from stepward.slots.encoder import FILES, LAYER_FOLDER, ModelFiles
from stepward_infra.cdk.layer import Layer, install, interpreter_of, packed, platform_of

#: Their own dependencies serve only tools that are left out. A test keeps this in step with requirements.lock.
PINS = {"numpy": "2.5.5", "onnxruntime": "1.32.0", "tokenizers": "1.0.1"}
#: Lambda's Python 3.11 has glibc 2.26. This is the last onnxruntime that loads there, and it needs numpy 1.
PINS_3_11 = PINS | {"numpy": "1.26.4", "onnxruntime": "1.16.3"}
#: Tests, tools for making models, and a second copy of the runtime for C programs.
_UNUSED = re.compile(
    r"onnxruntime/(?:datasets/|quantization/|tools/|transformers/|capi/libonnxruntime\.so)|numpy/(?:.*/)?tests/"
)
_LOAD = """
import pathlib, sys
sys.path[:0] = sys.argv[1:]
from stepward.slots.encoder import LAYER_FOLDER, Encoder
for folder in pathlib.Path(sys.argv[1], LAYER_FOLDER).iterdir():
    Encoder(folder)(["Hello."])
"""


def build_onnx_layer(models: Collection[ModelFiles], beside: Layer, python: str, architecture: str) -> Layer:
    """`beside` is the kit's own layer. Lambda unpacks both into one folder.

    Raises:
        DefinitionError: The Lambda's runtime could not load it.
    """
    if architecture != "x86_64":
        raise DefinitionError(
            "OnnxExtractor needs x86_64, since onnxruntime is known to abort on Lambda's arm64, which has no "
            "/sys/devices/system/cpu; leave architecture= out"
        )
    wanted = _not_in(beside, PINS_3_11 if python == "3.11" else PINS)
    try:
        found = install(["--no-deps", *wanted], python, architecture) if wanted else {}
    except subprocess.CalledProcessError as error:
        raise DefinitionError(
            f"OnnxExtractor's layer cannot be built for Python {python} on {platform_of(python, architecture)}; "
            f"pass a runtime= that its packages have wheels for. uv says:\n{error.stderr.strip()}"
        ) from None
    files = {name: data for name, data in found.items() if not _UNUSED.match(name)}
    for model in models:
        folder = model.folder()
        files |= {f"{LAYER_FOLDER}/{model.sha256}/{name}": (folder / name).read_bytes() for name in FILES}
    layer = packed(files, python)
    if is_like_lambda():
        _try_out(layer, beside, python)
    return layer


def is_like_lambda() -> bool:
    return (platform.machine(), platform.libc_ver()[0]) == ("x86_64", "glibc")


def _not_in(layer: Layer, pins: dict[str, str]) -> list[str]:
    """The pins that the layer lacks. It may have one only at the same version."""
    with zipfile.ZipFile(layer.path) as archive:
        held = dict(re.findall(r"(?m)^python/(\w+)-([^/]+)\.dist-info/METADATA$", "\n".join(archive.namelist())))
    for name, version in pins.items():
        if held.get(name, version) != version:
            raise DefinitionError(
                f"layers/requirements.txt brings {name} {held[name]}, and OnnxExtractor needs {version} in the same "
                f"Lambda; put the line `{name}=={version}` there"
            )
    return [f"{name}=={version}" for name, version in pins.items() if name not in held]


def _try_out(layer: Layer, beside: Layer, python: str) -> None:
    """Each model reads a sentence, with nothing but the two layers."""
    with tempfile.TemporaryDirectory(prefix="stepward-layer-") as folder:
        for each in (beside, layer):
            with zipfile.ZipFile(each.path) as archive:
                archive.extractall(folder)
        command = [interpreter_of(python), "-I", "-S", "-c", _LOAD, f"{folder}/python"]
        done = subprocess.run(command, check=False, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise DefinitionError(
            f"OnnxExtractor's layer cannot load its model on Python {python} ({cause}); "
            "use the default model, or pass a newer runtime="
        )
