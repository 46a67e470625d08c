"""Which files each Lambda gets."""

import pytest

from cdk.stacks import project
from stepward import DefinitionError
from stepward_infra.cdk.bundles import Bundler
from stepward_infra.compiler.build import compile_project

TOOL = "functions/tools/kit.py"


def bundler(root, files, **sources):
    flow = 'agent = Agent(instructions="Help.", tools=["pay"])'
    return Bundler(compile_project(project(root, flow=flow, files=files, **sources)), {"stepward", "pydantic"})


def tool_with(top="", body="pass"):
    return f'from stepward import tool\n{top}\n@tool()\ndef pay() -> None:\n    """Pay."""\n    {body}\n'


def test_each_function_gets_its_own_files(tmp_path):
    other = tool_with().replace("pay", "other")
    files = {TOOL: tool_with(), "functions/tools/other.py": other, "functions/__init__.py": "", "functions/.env": "x"}
    made = bundler(tmp_path, files, policy="", hooks="", shared="")
    package, manifest = "functions/__init__.py", "manifests/agent.json"
    assert {name: set(made.files(name)) for name in ("tool:pay", "model", "policy", "hooks", "stage", "api")} == {
        "tool:pay": {package, TOOL},
        "model": {package, "functions/model.py"},
        "policy": {package, "functions/policy.py", "functions/shared/types.py", manifest},
        "hooks": {package, "functions/hooks.py"},
        "stage": {"state_machines/flow.py", manifest},
        "api": {manifest},
    }
    assert made.files("api")[manifest] == compile_project(tmp_path).manifests["agent"].text.encode()
    assert made.files("wait")


def test_rules_in_a_package_are_shipped(tmp_path):
    files = {"functions/policy/__init__.py": "from . import limits", "functions/policy/limits.py": ""}
    assert bundler(tmp_path, files).files("policy").keys() >= files.keys()


@pytest.mark.parametrize(
    ("top", "body", "shipped"),
    [
        ("import functions.lib.a", "pass", "a b"),
        ("from functions.lib import b", "pass", "b"),
        ("from ..lib.a import b as c", "pass", "a b"),
        ("", "from ..lib import c", "c"),
        ("from functions.lib import *", "pass", "a b c"),
        ("from importlib import import_module", "import_module('functions.lib.c')", "c"),
        ("import importlib", "importlib.import_module('functions.lib.' + 'c')", "a b c"),
        ("import typing, functions.lib\nif typing.TYPE_CHECKING:\n    import functions.lib.c, mypy", "pass", ""),
    ],
)
def test_imports_are_followed(tmp_path, top, body, shipped):
    lib = {"__init__": "", "a": "from . import b", "b": "", "c": ""}
    files = {TOOL: tool_with(top, body)} | {f"functions/lib/{name}.py": text for name, text in lib.items()}
    found = {name for name in bundler(tmp_path, files).files("tool:pay") if "/lib/" in name}
    assert found == {f"functions/lib/{name}.py" for name in ["__init__", *shipped.split()]}


@pytest.mark.parametrize(
    ("top", "body", "shipped"),
    [
        ("", "open(__file__ + '/../rates.csv')", True),
        ("from importlib import resources", "resources.files('functions')", True),
        ("", "open('functions/data/rates.csv')", True),
        ("", "pass", False),
    ],
)
def test_data_files_go_to_code_that_looks_for_files(tmp_path, top, body, shipped):
    files = {TOOL: tool_with(top, body), "functions/data/rates.csv": "1", "functions/.env": "SECRET=1"}
    assert set(bundler(tmp_path, files).files("tool:pay")) == {TOOL, *(["functions/data/rates.csv"] * shipped)}


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("import rich.text", "pass", r"kit.py:2: 'rich' .* add its package to layers/requirements.txt"),
        ("", "from stepward_infra import cdk", r"kit.py:6: 'stepward_infra' is imported"),
        ("", "import helpers", "move it under functions/"),
        ("", "from functions.gone import rates", r"kit.py:6: 'functions.gone' is imported.*no such file"),
        ("", "import functions.tools.kit, functions.gone", "'functions.gone' is imported"),
    ],
)
def test_a_package_that_the_layer_lacks_is_refused(tmp_path, top, body, message):
    with pytest.raises(DefinitionError, match=message):
        bundler(tmp_path, {TOOL: tool_with(top, body), "helpers.py": ""}).files("tool:pay")


SHARED = "from pydantic import BaseModel, field_validator\nclass Money(BaseModel):\n    cents: int\n"
SHARED += "    @field_validator('cents')\n    @classmethod\n    def whole(cls, value):\n        return value\n"
TYPED = tool_with("from functions.shared.money import Money").replace("pay()", "pay(sum: Money)")


def test_linked_folders_ship_and_a_link_back_up_is_not_followed(tmp_path):
    common, root = tmp_path / "common", tmp_path / "project"
    (root / "functions").mkdir(parents=True)
    common.mkdir()
    (root / "functions/shared").symlink_to(common)
    for name, target in {"itself": common, "project": root, "all": tmp_path, "broken": tmp_path / "gone"}.items():
        (common / name).symlink_to(target)
    files = {TOOL: TYPED + "    open(__file__)", "functions/shared/money.py": SHARED, "functions/shared/rates.csv": "1"}
    made = bundler(root, files)
    assert made.files("policy").keys() == {"functions/shared/money.py", "manifests/agent.json"}
    assert made.files("tool:pay").keys() == files.keys()


def test_a_type_that_a_manifest_names_and_no_file_holds_is_refused(tmp_path):
    made_up = "import sys, types\nmoney = sys.modules[__name__ + '.money'] = types.ModuleType(__name__ + '.money')\n"
    files = {TOOL: TYPED, "functions/shared/__init__.py": f"{made_up}exec({SHARED!r}, vars(money))"}
    with pytest.raises(DefinitionError, match=r"'agent' needs 'functions\.shared\.money'"):
        bundler(tmp_path, files).files("policy")


def test_an_optional_import_may_be_missing(tmp_path):
    top = "try:\n    import ujson\nexcept ImportError:\n    pass"
    assert TOOL in bundler(tmp_path, {TOOL: tool_with(top)}).files("tool:pay")
