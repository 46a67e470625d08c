"""A sentence model on onnxruntime: where its files are, and the vectors that it gives."""

import hashlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stepward.errors import DefinitionError

MINILM = "Xenova/all-MiniLM-L6-v2"
_MINILM_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
MINILM_SHA256 = "6ea94d8f890e7e0ec326cd8e75eacdcbed9611a0c3d7cbff4e5eac08969213a8"
#: As the hub lays them out.
FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
#: The folder of the layer that holds each model, under its hash.
LAYER_FOLDER = "stepward_models"
PACKAGES = ("numpy", "onnxruntime", "tokenizers")


@dataclass(frozen=True)
class ModelFiles:
    #: A name on the Hugging Face hub, or a folder.
    source: str | Path
    #: Of `FILES`, one after the other.
    sha256: str

    def folder(self) -> Path:
        """Where the files are, once they are fetched and checked. Raises `DefinitionError`."""
        if missing := [name for name in PACKAGES if find_spec(name) is None]:
            raise _lacking(", ".join(missing))
        for shipped in (Path(entry, LAYER_FOLDER, self.sha256) for entry in sys.path):
            if shipped.is_dir():  # synth has checked it
                return shipped
        folder = self.source if isinstance(self.source, Path) else self._download(self.source)
        digest = hashlib.sha256()
        for name in FILES:
            if not (folder / name).is_file():
                command = f"hf download {MINILM} {' '.join(FILES)} --local-dir '{folder}'"
                raise DefinitionError(f"the model's folder has no {name}; for the usual model, run `{command}`")
            digest.update((folder / name).read_bytes())
        if digest.hexdigest() != self.sha256:
            raise DefinitionError(
                f"the model in {folder} is not the one that is pinned; fetch it again, or if you mean to use it, "
                f'pass sha256="{digest.hexdigest()}"'
            )
        return folder

    def _download(self, name: str) -> Path:
        if find_spec("huggingface_hub") is None:
            raise _lacking("huggingface_hub")
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        revision = _MINILM_REVISION if name == MINILM else "main"
        try:
            cached = {file: try_to_load_from_cache(name, file, revision=revision) for file in FILES}
            paths = [
                path if isinstance(path, str) else hf_hub_download(name, file, revision=revision)
                for file, path in cached.items()
            ]
        except Exception as error:  # the hub's client raises its own errors, and its HTTP library's
            raise DefinitionError(
                f"the model {name!r} could not be fetched ({type(error).__name__}); where the hub can be reached, run "
                f"`hf download {name} {' '.join(FILES)} --revision {revision} --local-dir models/sentences`, "
                'and pass folder="models/sentences"'
            ) from error
        return Path(paths[-1]).parent


def _lacking(packages: str) -> DefinitionError:
    fix = "run `pip install 'stepward[onnx]'`, or `pip install '.[onnx]'` in a checkout of Stepward"
    if os.environ.get("AWS_EXECUTION_ENV", "").startswith("AWS_Lambda"):
        fix = "make it at the top level of a module, where synth sees it and ships its layer"
    return DefinitionError(f"OnnxExtractor needs {packages}; {fix}")


class Encoder:
    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its makers
        import onnxruntime
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(folder / FILES[1]))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(folder / FILES[0]), options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]

    def __call__(self, texts: Sequence[str]) -> Any:
        """A unit vector for each text, as the rows of an array."""
        import numpy as np

        rows = [self._tokenizer.encode(text.encode(errors="replace").decode()).ids for text in texts]
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            ids[index, : len(row)], mask[index, : len(row)] = row, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        sums = (states * mask[..., None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@cache
def encoder_of(files: ModelFiles) -> Encoder:
    folder = files.folder()
    try:
        return Encoder(folder)
    except Exception as error:  # onnxruntime's have no base of their own
        raise DefinitionError(f"the model in {folder} cannot be loaded: {error}") from error
