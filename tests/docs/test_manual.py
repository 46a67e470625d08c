"""The manual's code runs as it is printed, and its links and tables stay whole."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from stepward.engine.confirmations import YES
from stepward.invariants import named_in
from stepward_infra.compiler.build import compile_project
from support.projects import REPO, write_project

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language=r"\w+"):
    return re.findall(rf"^```({language})\n(.*?)^```", (REPO / page).read_text(), re.DOTALL | re.MULTILINE)


def shell(commands, folder, expect=0):
    done = subprocess.run(["bash", "-ec", commands], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


@contextmanager
def dev(folder, *options):
    command = [Path(sys.executable).with_name("stepward"), "dev", "--port", "0", "--json", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def test_the_demo():
    assert "issue_refund ran once" in shell("python examples/demo.py", REPO)


def test_the_readmes_curl_commands():
    (commands,) = (text for _, text in blocks("README.md", "sh") if "curl" in text)
    with dev(REPO) as url:
        assert shell(commands.replace("http://127.0.0.1:8000", url), REPO) == "I have refunded 49.99 for the kettle.\n"


def test_the_readmes_invariants_stop_the_refund_of_another_order(tmp_path):
    root = Path(shutil.copytree(REPO / "examples/refund", tmp_path / "refund"))
    imports = "from datetime import timedelta\nfrom stepward import After, Limit, OncePer\n"
    (root / "functions/policy.py").write_text(imports + blocks("README.md", "python")[0][1])
    scenario = root / "events/scenarios/refund.yaml"
    assert "completed" in shell(f"stepward run {scenario}", root)
    scenario.write_text(scenario.read_text().replace("args: {order_id: A-1001", "args: {order_id: A-1002"))
    assert 'call check_code(order_id="A-1002") first' in shell(f"stepward run {scenario}", root, expect=1)


def test_the_invariants_pages_example_declares_four():
    exec(blocks("docs/invariants.md", "python")[0][1], names := {})
    assert [each.name for each in named_in(names)] == ["verified", "as_ordered", "one_payment", "daily"]


def test_the_policy_page_lists_every_yes():
    (line,) = re.findall(r"A yes is one of (.*?), in any case", (REPO / "docs/policy.md").read_text(), re.S)
    assert tuple(re.findall("`(.*?)`", line)) == YES


def test_the_readmes_models():
    exec(blocks("README.md", "python")[-1][1], names := {})
    assert hasattr(names["model"], "complete")


def test_the_concepts_pages_records_are_those_of_a_real_run(cloud):
    ((_, text),) = blocks("docs/concepts.md", "json")
    written = cloud.run("events/scenarios/refund.yaml").ledger
    for shown in map(json.loads, text.split("\n\n")):
        record = written[shown["seq"]]
        facts = json.loads(record["body"])
        assert record["type"] == shown["type"]
        assert [fact["type"] for fact in facts] == [fact["type"] for fact in shown["body"]]
        for fact, excerpt in zip(facts, shown["body"], strict=True):
            assert {name: fact[name] for name in excerpt} == excerpt


def test_the_tutorial(tmp_path):
    folder = tmp_path
    for language, text in blocks("docs/tutorial.md", "sh|python|console"):
        if language == "python":
            (folder / text.split()[1]).write_text(text)
        elif language == "sh":
            shell(text, folder)
            folder = tmp_path / "shop"
        elif "BROKEN" in text:
            command, shown = text.splitlines()
            assert shown in shell(command.removeprefix("$ "), folder, expect=1)
        else:
            with dev(folder, "--scenario", "events/scenarios/refund.yaml"):
                run_id = printed = ""
                for line, code in zip(text.splitlines(), (3, 3, 3, 0, 0), strict=True):
                    approval = "".join(re.findall(r"stepward approve (\S+)", printed))
                    command = line.removeprefix("$ ").replace("RUN", run_id).replace("APPROVAL", approval)
                    printed = shell(command, folder, expect=code)
                    run_id = run_id or printed.split()[0]
            assert "by finance" in printed
            assert "482913" not in printed
    assert "issue_refund" in compile_project(folder).machines["support"]


def test_the_authoring_pages_example_compiles(tmp_path):
    tools = "".join(f'@tool\ndef {name}() -> None:\n    """Do it."""\n' for name in ("find_order", "issue_refund"))
    root = write_project(
        tmp_path, tools=tools, files={"state_machines/all.py": blocks("docs/authoring.md", "python")[0][1]}
    )
    assert set(compile_project(root).machines) == {"assistant", "helpdesk", "large_refund"}


@pytest.mark.parametrize("index", [0, 1])
def test_the_testing_pages_tests(cloud, index):
    exec(blocks("docs/testing.md", "python")[index][1], names := {})
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test(cloud)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_refusal_is_in_the_manual():
    source = "".join(file.read_text() for file in (REPO / "layers/stepward").rglob("*.py"))
    manual = "".join(page.read_text() for page in PAGES)
    assert {
        code
        for code in re.findall(
            r'(?:Refusal\(\s*\w+,|(?:Conflict|Forbidden|BadInput|NotFound|refusal)\()\s*"(\w+)"', source
        )
        if f"`{code}`" not in manual
    } == set()


def test_the_tests_that_the_guarantees_cite_exist():
    cited = re.findall(r"`(\w+/(?:test_\w+\.py)?)`", (REPO / "docs/guarantees.md").read_text())
    assert len(cited) > 10
    assert [path for path in cited if path != "tests/" and not (REPO / "tests" / path).exists()] == []
