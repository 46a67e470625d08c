"""The layer's pins, and builds that must fail."""

import re
import sys
import tomllib
import zipfile
from importlib.metadata import requires
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stepward import DefinitionError
from stepward_infra.cdk import layer
from support.projects import REPO

PYTHON = f"3.{sys.version_info.minor}"


def pins(lines):
    found = (Requirement(line) for line in lines if line.strip() and not line.startswith("#"))
    return {canonicalize_name(each.name): str(each.specifier) for each in found}


def test_the_pins_are_the_runtimes_dependencies_as_they_are_locked():
    text = (REPO / "pyproject.toml").read_text()
    runtime = text.partition("# The runtime")[2].partition("# The compiler")[0]
    declared = pins(each for each in tomllib.loads(text)["project"]["dependencies"] if each in runtime)
    assert "boto3" in declared
    needed = list(declared)
    for name in needed:  # grows as it is walked
        wanted = (each for each in map(Requirement, requires(name) or ()) if not each.marker or each.marker.evaluate())
        needed += {canonicalize_name(each.name) for each in wanted} - set(needed)
    locked, pinned = (pins(path.read_text().splitlines()) for path in (REPO / "requirements.lock", layer.PINS))
    assert pinned == {name: locked[name] for name in needed}


def test_the_lock_is_exact_and_within_the_declared_ranges():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "semantic-kernel"]
    declared = pins(chain(project["dependencies"], *extras))
    del declared["stepward"]
    lines = (REPO / "requirements.lock").read_text().splitlines()
    assert [line for line in lines if not re.match(r"[\w.-]+==[\w.]+( ;|$)", line)] == []
    locked = pins(lines)
    assert [name for name, allowed in declared.items() if locked[name][2:] not in SpecifierSet(allowed)] == []
    assert [name for name, allowed in declared.items() if "==" in allowed or ">=" not in allowed] == []


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds with one local wheel and no pins, so it needs no index."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(layer, "PINS", tmp_path / "pins.txt")
    layer.PINS.touch()
    (root := tmp_path / "my project").joinpath("layers").mkdir(parents=True)

    def built(tag="py3-none-any", python=PYTHON, architecture="arm64", line="native==1", code=""):
        with zipfile.ZipFile(root / f"layers/native-1-{tag}.whl", "w") as wheel:
            wheel.writestr("native.py", code)
            wheel.writestr("native-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: native\nVersion: 1\n")
            wheel.writestr("native-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
            wheel.writestr("native-1.dist-info/RECORD", "")
        (root / "layers/requirements.txt").write_text(f"--no-index\n--find-links .\n{line}\n")
        return layer.build_layer(root, python, architecture)

    return built


def test_a_dependency_needs_a_wheel_for_the_lambdas_platform(build):
    with pytest.raises(DefinitionError, match=r"(?s)on aarch64-manylinux.*needs a wheel.*native"):
        build("py3-none-manylinux2014_x86_64")
    assert {"native", "stepward"} <= build("py3-none-manylinux2014_x86_64", architecture="x86_64").modules


def test_an_oversized_layer_names_its_largest_package(build, monkeypatch):
    monkeypatch.setattr(layer, "UNZIPPED_BYTES", 4 << 20)
    with pytest.raises(DefinitionError, match=r"Lambda allows 4; .*the largest is native.py"):
        build(code="#" * (4 << 20))


def test_a_runtime_whose_python_is_not_installed_is_refused(build):
    with pytest.raises(DefinitionError, match=r"uv python install 3\.99"):
        build(python="3.99")


def test_the_kit_is_never_fetched_by_name(build):
    with pytest.raises(DefinitionError, match="remove that line"):
        build(line="Stepward>=0.1")
