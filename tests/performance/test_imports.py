"""What each process imports before it is ready. A new name here is a slower cold start for every user."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support.projects import write_project

_LIST = """
import json, sys
before = set(sys.modules)
{code}
print(json.dumps(sorted(set(sys.modules) - before)))
"""
_BOTOCORE = "import botocore.session; botocore.session.get_session().create_client('dynamodb')"
_BASE = {"stepward", "functions", "aws_lambda_powertools", "rfc8785", "typing_extensions"}
_BOTO3 = {"boto3", "s3transfer"}
_CORE = {"pydantic_core"}
_PYDANTIC = {*_CORE, "pydantic", "annotated_types", "typing_inspection"}
#: For each handler, the packages that it may add to botocore's.
BUDGETS = {
    "model": _BASE,
    "policy": _BASE | _CORE,
    "tool": _BASE | _BOTO3 | _CORE,
    "stage": _BASE,
    "wait": _BASE,
    "hooks": _BASE | _BOTO3,
    "sweeper": _BASE,
    "api": _BASE | _PYDANTIC,
}
#: Costly parts of those packages and of the standard library, and the only handlers that may start with each.
RESERVED = {
    "asyncio": {"stage", "api"},  # the API gets it with Powertools' resolver
    "aws_lambda_powertools.event_handler": {"api"},
    "aws_lambda_powertools.utilities.data_classes": {"api"},
    "stepward.api": {"api"},
    "stepward.client": set(),
    "stepward.integrations": set(),
    "stepward.models.bedrock": {"model"},
    "stepward.models.openai": set(),
    "stepward.models.scripted": set(),
    "stepward.shapes": {"policy", "tool", "api"},
    "stepward.slots": {"stage"},
    "stepward.workflow": {"stage"},
}
FILES = {
    "functions/model.py": "from stepward.models import BedrockModel\nmodel = BedrockModel('some.model')",
    "functions/policy.py": "from stepward import Decision, rule",
    "functions/tools/kit.py": '''
        from decimal import Decimal
        from stepward import tool

        @tool
        def pay(amount: Decimal, to: str) -> str:
            """Pay."""
    ''',
    "state_machines/flow.py": "from stepward import Agent\nagent = Agent(instructions='Help.', tools=['pay'])",
}
#: A tool's first call builds its validator.
_FIRST_CALL = "; from functions.tools.kit import pay; pay.prepare({'amount': '1', 'to': 'shop'}, str)"


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("project"), files=FILES)
    environment = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(root / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(root / "none"),
        "AWS_LAMBDA_FUNCTION_NAME": "cold",
        "STEPWARD_TOOL": "functions.tools.kit:pay",
    }

    def modules(code):
        command = [sys.executable, "-c", _LIST.format(code=code)]
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return set(json.loads(done.stdout.splitlines()[-1]))

    return modules


@pytest.fixture(scope="module")
def floor(imported):
    return imported(_BOTOCORE)


def packages(modules):
    names = {name.partition(".")[0] for name in modules}
    return {name for name in names - sys.stdlib_module_names if not name.startswith("_")}


@pytest.mark.parametrize("handler", BUDGETS)
def test_a_handler_adds_only_what_it_needs_to_botocore(imported, floor, handler):
    modules = imported(f"import stepward.handlers.{handler}{_FIRST_CALL * (handler == 'tool')}")
    assert floor <= modules, "its DynamoDB client is made during start-up"
    assert packages(modules) - packages(floor) <= BUDGETS[handler]
    assert [name for name, owners in RESERVED.items() if name in modules - floor and handler not in owners] == []


@pytest.mark.parametrize("handler", BUDGETS)
def test_garbage_collection_is_rare_during_start_up_and_as_usual_after(imported, handler):
    imported(
        "import gc; usual, passes = gc.get_threshold(), lambda: sum(each['collections'] for each in gc.get_stats())\n"
        f"start = passes(); import stepward.handlers.{handler}\n"
        "assert passes() - start < 10 and gc.get_threshold() == usual and gc.get_freeze_count() > 10_000"
    )


def test_a_threshold_that_is_set_during_start_up_is_kept(imported):
    imported(
        "import gc, stepward.handlers; gc.set_threshold(1234)\n"
        "import stepward.handlers.tool; assert gc.get_threshold()[0] == 1234"
    )


@pytest.mark.parametrize("name", RESERVED)
def test_a_reserved_module_exists(name):
    assert find_spec(name)


@pytest.mark.parametrize("command", ["check", "verify", "export"])
def test_a_static_command_loads_no_heavy_library(imported, command):
    """pydantic is not among them, because Typer converts every command's arguments with it."""
    modules = imported(f"from stepward_infra.cli.main import app; assert not app([{command!r}], standalone_mode=False)")
    assert "stepward_infra.cli.static" in modules
    assert not packages(modules) & {"boto3", "botocore", "moto", "aws_cdk", "aws_lambda_powertools", "ruamel", "pytest"}
