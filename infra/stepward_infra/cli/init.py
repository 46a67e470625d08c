"""`init`: a new project.

A template is a folder in `templates/`, laid over `templates/_shared/`. Its `description.txt` says in one sentence what
it is. A name that starts with "dot." loses the "dot". `{{project}}`, `{{stack}}`, `{{description}}` and `{{scenario}}`
(its first one) are filled in.
"""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from stepward.errors import StepwardError
from stepward_infra.cli import display

TEMPLATES = Path(__file__).parent.parent / "templates"
_DESCRIPTION = "description.txt"


def template_names() -> list[str]:
    return sorted(path.parent.name for path in TEMPLATES.glob(f"*/{_DESCRIPTION}"))


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it. No existing file is changed.")],
    template: Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(template_names())}.")] = "agent",
    as_json: display.AsJson = False,
) -> None:
    """Create a small working project, with a scenario, tests and a CDK app.

    Example: stepward init helpdesk --template agent
    """
    try:
        written = create_project(folder, template)
    except (StepwardError, OSError) as error:
        display.fail(error, 2, as_json)
    if as_json:
        display.print_json({"path": str(folder.resolve()), "template": template, "files": written})
        return
    print(f"Created {folder}. In that folder, try:\n\n  stepward run {_first_scenario(written)}\n  pytest")


def create_project(folder: Path, template: str) -> list[str]:
    """Returns the files that it wrote, the compiled ASL among them."""
    from stepward_infra.compiler.build import compile_project

    if template not in template_names():
        listed = "".join(f"\n  {name}: {_describe(name)}" for name in template_names())
        raise StepwardError(f"there is no template {template!r}; choose from:{listed}")
    if folder.exists() and not folder.is_dir():
        raise StepwardError(f"{folder} is a file; name a folder")
    texts = read_template("_shared") | read_template(template)
    # The folders that are compiled must be new, or someone else's code would be imported.
    taken = [name for name in dict.fromkeys(("functions", "state_machines", *texts)) if _exists(folder / name)]
    if taken:
        raise StepwardError(f"{folder} already has {', '.join(taken[:3])}; nothing was written, so name a new folder")
    project = folder.resolve().name
    values = {"project": project, "stack": _stack_name(project), "description": _describe(template)}
    values["scenario"] = _first_scenario(list(texts))
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        filled = re.sub(r"\{\{(\w+)\}\}", lambda match: values.get(match[1], match[0]), text)
        (folder / name).write_text(filled, encoding="utf-8", newline="\n")
    with redirect_stdout(sys.stderr):
        compiled = compile_project(folder)
    return sorted([*texts, *(path.relative_to(compiled.root).as_posix() for path in compiled.write())])


def read_template(template: str) -> dict[str, str]:
    root = TEMPLATES / template
    names = {path: path.relative_to(root).as_posix() for path in sorted(root.rglob("*")) if path.is_file()}
    return {
        re.sub(r"(^|/)dot\.", r"\1.", name): path.read_text(encoding="utf-8")
        for path, name in names.items()
        if name != _DESCRIPTION and not re.search(r"(^|/)(\.|__pycache__/)", name)
    }


def _exists(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _describe(template: str) -> str:
    return (TEMPLATES / template / _DESCRIPTION).read_text(encoding="utf-8").strip()


def _first_scenario(names: list[str]) -> str:
    return min(name for name in names if name.startswith("events/scenarios/"))


def _stack_name(project: str) -> str:
    """CloudFormation takes ASCII letters and digits, starting with a letter."""
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", project))[:60]
    return name if name[:1].isalpha() else f"Stepward{name}"
