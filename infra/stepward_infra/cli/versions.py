"""`versions`: what earlier deploys have left for their runs."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from stepward.errors import StepwardError
from stepward_infra.cli import display

if TYPE_CHECKING:
    from stepward_infra.deployments import Leftover


def versions(
    stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="A stack, or a deployment's name. By default, the only one.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what no open run needs.")] = False,
    destroyed: Annotated[
        str | None, typer.Option(metavar="DEPLOYMENT", help="Look at what `cdk destroy` left of this deployment.")
    ] = None,
    as_json: display.AsJson = False,
) -> None:
    """List the Lambda versions, tools, state machines and roles of earlier deploys, and the runs that need them.

    Example: stepward versions --prune
    """
    from botocore.exceptions import BotoCoreError, ClientError

    from stepward_infra import deployments

    deleted: list[deployments.Leftover] = []
    try:
        session = deployments.aws_session()
        deployment = deployments.choose(deployments.find_deployments(session), stack, destroyed)
        found = deployments.survey(session, deployment)
        if prune and found.unsettled:
            display.fail(f"nothing was deleted: {found.unsettled}; try again shortly", 1, as_json)
        for leftover in found.leftovers:
            if prune and not leftover.runs:
                deployments.delete(session, leftover)
                deleted += [] if leftover.held else [leftover]
    except (BotoCoreError, ClientError, StepwardError) as error:
        display.fail(f"{error}{f' ({len(deleted)} deleted so far)' if deleted else ''}", 2, as_json)
    if as_json:
        rows = [{**asdict(each), "deleted": each in deleted} for each in found.leftovers]
        display.print_json({"deployment": deployment.name, "stack": deployment.stack, "leftovers": rows})
        return
    for each in found.leftovers:
        state = "deleted" if each in deleted else _state(each)
        reach = "; can append to any journal" if each.appends and each not in deleted else ""
        print(f"{each.kind:13}  {each.arn.split(':', 6)[-1].rpartition('/')[2]}  {state}{reach}")
    unused = sum(not (each.runs or each.held) for each in found.leftovers)
    print(f"{deployment.name}: {len(found.leftovers) - unused} needed, {unused} {'deleted' if prune else 'unused'}.")
    if any(each.kind.startswith("role") and each not in deleted for each in found.leftovers):
        print("Old roles keep their reach until they are pruned.")
    if any(each.held and not each.runs for each in found.leftovers):
        minutes = deployments.INTERFACE_SECONDS // 60
        print(f"A role in a VPC is deleted by a second prune, {minutes} minutes or more after its function.")
    if unused and not prune:
        print("Add --prune to delete the unused ones.")


def _state(leftover: "Leftover") -> str:
    if not (runs := leftover.runs):
        return "needed by Lambda, to delete its network interfaces" if leftover.held else "unused"
    return f"needed by {runs[0]}" + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
