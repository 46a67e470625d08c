"""The Lambda layer: the runtime, its pinned dependencies and the project's own, built by uv without Docker."""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

import stepward
from stepward.errors import DefinitionError
from stepward_infra.cdk.archives import digest, read_files, write_zip

PINS = Path(__file__).with_name("layer-pins.txt")
#: A function and its layers, unzipped.
UNZIPPED_BYTES = 250 * 1024 * 1024
_KEPT_BUILDS = 8
#: Scripts and install records hold paths of the machine that builds.
_LEFT_OUT = re.compile(r"bin/.*|\.lock|.*\.pyc|[^/]+\.dist-info/(RECORD|REQUESTED|direct_url\.json|uv_\w+\.json)")


@dataclass(frozen=True)
class Layer:
    path: Path
    #: Of the sources, so that it is the same on every machine.
    digest: str
    unzipped_bytes: int
    #: The top-level names that can be imported from it.
    modules: frozenset[str]


def build_layer(root: Path, python: str, architecture: str) -> Layer:
    """Build it for a Python version such as "3.13", on "arm64" or "x86_64". An equal earlier build is reused."""
    interpreter_of(python)  # which says better than uv what is wrong with a version
    runtime = Path(stepward.__file__).parent
    files = _dependencies(root, python, architecture) | _shipped(read_files(runtime.parent, runtime.rglob("*")))
    layer = packed(files, python)
    if layer.unzipped_bytes > UNZIPPED_BYTES:
        raise DefinitionError(
            f"the layer is {layer.unzipped_bytes >> 20} MB unzipped, and Lambda allows {UNZIPPED_BYTES >> 20}; "
            f"drop packages from layers/requirements.txt (the largest is {_largest(files)})"
        )
    return layer


def _dependencies(root: Path, python: str, architecture: str) -> dict[str, bytes]:
    own = root / "layers" / "requirements.txt"
    if own.is_file() and re.search(r"(?im)^\s*stepward(?![\w.-])", own.read_text(errors="replace")):
        raise DefinitionError("layers/requirements.txt names stepward, which the layer holds already; remove that line")
    # Relative to the working folder, because uv splits the value of some options at spaces.
    wanted = ["-r", str(PINS), *(["-r", "layers/requirements.txt"] if own.is_file() else [])]
    try:
        return install(wanted, python, architecture, cwd=root)
    except subprocess.CalledProcessError as error:
        raise DefinitionError(
            f"the layer cannot be built for Python {python} on {platform_of(python, architecture)}. Each line of "
            "layers/requirements.txt needs a wheel for that platform, and must agree with the kit's own pins: choose "
            f"another version, or pass another architecture= or runtime=. uv says:\n{error.stderr.strip()}"
        ) from None


def platform_of(python: str, architecture: str) -> str:
    """Lambda's Python 3.11 runs on Amazon Linux 2, and later ones on Amazon Linux 2023."""
    libc = "manylinux2014" if python == "3.11" else "manylinux_2_34"
    return f"{'aarch64' if architecture == 'arm64' else architecture}-{libc}"


def install(wanted: list[str], python: str, architecture: str, cwd: Path | None = None) -> dict[str, bytes]:
    """The files of the wheels that `uv pip install` picks for a Lambda. Raises `subprocess.CalledProcessError`."""
    with tempfile.TemporaryDirectory(prefix="stepward-layer-") as folder:
        command = ["pip", "install", "--target", folder, "--python", sys.executable, "--only-binary", ":all:"]
        command += ["--python-version", python, "--python-platform", platform_of(python, architecture)]
        _uv(*command, *wanted, cwd=cwd).check_returncode()
        return _shipped(read_files(Path(folder), Path(folder).rglob("*")))


def _shipped(files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in files.items() if not _LEFT_OUT.fullmatch(name)}


def packed(files: dict[str, bytes], python: str) -> Layer:
    name = digest({**files, "": python.encode()})
    path = _cache() / f"{name}.zip"
    if path.exists():
        path.touch()
    else:
        _pack(files, interpreter_of(python), path)
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    return Layer(path, name, size, frozenset(re.split(r"[/.]", each)[0] for each in files))


def interpreter_of(python: str) -> str:
    """Bytecode belongs to one minor version, so that version has to compile it."""
    if python == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    found = _uv("python", "find", "--no-project", f"cpython@{python}")
    if found.returncode:
        raise DefinitionError(
            f"the layer's .pyc files need Python {python}, which is not installed; "
            f"run `uv python install {python}`, or leave runtime= out"
        )
    return found.stdout.strip()


def _pack(files: dict[str, bytes], interpreter: str, path: Path) -> None:
    """Lambda's code is read-only and zip dates are coarse, so only hash-based .pyc files are ever used."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        tree = Path(folder) / "tree"
        for name, data in files.items():
            (tree / "python" / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / "python" / name).write_bytes(data)
        command = [interpreter, "-I", "-m", "compileall", "-qq", "-j0", "--invalidation-mode", "unchecked-hash"]
        # Its status is ignored: some wheels hold files that are not meant to compile.
        subprocess.run([*command, "-s", str(tree), "-p", "/opt", str(tree)], check=False, capture_output=True)
        if any(name.endswith(".py") for name in files) and not any(tree.rglob("*.pyc")):
            raise DefinitionError(f"{interpreter} could not compile the layer; check that it runs")
        write_zip(Path(folder) / "layer.zip", read_files(tree, tree.rglob("*")))
        (Path(folder) / "layer.zip").replace(path)
    for old in sorted(path.parent.glob("*.zip"), key=lambda each: each.stat().st_mtime)[:-_KEPT_BUILDS]:
        old.unlink(missing_ok=True)


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepward" / "layers"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _largest(files: dict[str, bytes]) -> str:
    sizes = Counter[str]()
    for name, data in files.items():
        sizes[name.partition("/")[0]] += len(data)
    return sizes.most_common(1)[0][0]


def _uv(*arguments: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    command = [find_uv_bin(), "--color", "never", *arguments]
    return subprocess.run(command, cwd=cwd, check=False, capture_output=True, encoding="utf-8", errors="replace")
