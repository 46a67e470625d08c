"""`doctor`: checks a deployed stack."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stepward.errors import StepwardError
from stepward.tenants import TENANT_RULE, is_tenant
from stepward.values.visible import one_line
from stepward_infra.cli import display
from stepward_infra.cli.connection import Token, checked_url, connect, header
from stepward_infra.cli.init import read_template

Check = StrEnum("Check", ["rights", "models", "quotas", "sweeper", "run"])


def doctor(
    stack: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="STEPWARD_STACK", help="A stack, or a deployment's name. By default, the only one."
        ),
    ] = None,
    only: Annotated[list[Check] | None, typer.Option(help="Make only this check. It may be repeated.")] = None,
    url: Annotated[str | None, typer.Option(help="The API, if you reach it by a domain of your own.")] = None,
    token: Token = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="STEPWARD_TENANT", help="Your tenant, if you have one.")
    ] = None,
    add_workflow: Annotated[
        bool, typer.Option("--add-workflow", help="Only add the harmless run's workflow and tool to this project.")
    ] = False,
    as_json: display.AsJson = False,
) -> None:
    """Check a deployed stack: its roles' rights, its models, the quotas, the sweeper, and one harmless run.

    Example: stepward doctor --add-workflow; stepward doctor --stack Helpdesk; stepward doctor --only models
    """
    if add_workflow:
        return _add_workflow(Path(), as_json)
    from botocore.exceptions import BotoCoreError, ClientError

    from stepward_infra import deployments
    from stepward_infra.doctor import examine
    from stepward_infra.doctor.stack import Deployed

    try:
        if tenant is not None and not is_tenant(tenant):
            raise StepwardError(f"--tenant must be {TENANT_RULE}")
        url, token = url and checked_url(url, "--url"), header(token, "--token")
        session = deployments.aws_session()
        deployment = deployments.choose(deployments.find_deployments(session), stack, None)
    except (BotoCoreError, ClientError, StepwardError) as error:
        display.fail(error, 2, as_json)
    deployed = Deployed(session, deployment, lambda own: connect(url or own, None, token, None), tenant)
    findings = []
    for check in dict.fromkeys(only or Check):
        for finding in examine(deployed, check):
            findings.append({"check": check, **asdict(finding)})
            if not as_json:
                print(f"{finding.status:9}  {check:7}  {one_line(finding.text)}", flush=True)
                if finding.fix:
                    print(f"{'':18}  fix: {one_line(finding.fix)}", flush=True)
    ok = all(each["status"] in ("ok", "warning") for each in findings)
    if as_json:
        display.print_json({"ok": ok, "deployment": deployment.name, "findings": findings})
    else:
        print(f"{deployment.name} {'passed' if ok else 'did NOT pass'}.")
    raise typer.Exit(0 if ok else 1)


def _add_workflow(root: Path, as_json: bool) -> None:
    """It may be repeated. If the project then does not compile, it is left as it was."""
    from stepward_infra.compiler.build import compile_project

    texts = read_template("_doctor")
    new = [root / name for name in texts if not (root / name).exists()]
    try:
        if not (root / "state_machines").is_dir():
            raise StepwardError("there is no state_machines folder here; run this in your project")
        for path in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(texts[path.relative_to(root).as_posix()], encoding="utf-8", newline="\n")
        with redirect_stdout(sys.stderr):
            compile_project(root).write()
    except (StepwardError, OSError) as error:
        for path in filter(Path.is_file, new):
            path.unlink()
        display.fail(error, 2, as_json)
    if as_json:
        display.print_json({"files": list(texts)})
    else:
        print(f"The project has {' and '.join(texts)}, and is compiled. Deploy it, then run `stepward doctor`.")
