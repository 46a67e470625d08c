"""`cost`: a scenario's counts on the local cloud, priced."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stepward_infra.cli import display
from stepward_infra.cli.local import open_cloud, reporting


def cost(
    scenario: Annotated[Path, typer.Argument(help="A scenario file.")],
    runs: Annotated[int, typer.Option(min=1, max=10**15, help="How many runs to price.")] = 1_000_000,
    invocation_ms: Annotated[int, typer.Option(min=0, max=900_000, help="Assumed for each Lambda invocation.")] = 50,
    model_ms: Annotated[int, typer.Option(min=0, max=900_000, help="Assumed for each call of a model.")] = 2000,
    memory_mb: Annotated[int, typer.Option(min=128, max=10_240, help="Assumed for every Lambda.")] = 512,
    as_json: display.AsJson = False,
) -> None:
    """Play a scenario on the local cloud, and price a million such runs. prices.yaml changes the prices.

    Example: stepward cost events/scenarios/refund.yaml --model-ms 4000
    """
    from stepward.models import FallbackModel
    from stepward_infra.local.scenario import load_scenario
    from stepward_infra.reports.costs import LEFT_OUT, aws_lines, model_lines
    from stepward_infra.reports.durations import Durations, express_of
    from stepward_infra.reports.prices import load_prices

    with reporting(as_json):
        prices, script = load_prices(Path.cwd()), load_scenario(scenario)
        with open_cloud() as cloud:
            run = cloud.run(script)
            usage, records, responses = run.usage, run.ledger, run.facts("model_response")
            graph = cloud.deployment.compiled.manifests[run.workflow].graph
            models = cloud.deployment.compiled.models
    durations = Durations(invocation_ms, model_ms, memory_mb)
    express = express_of(records, graph, durations)
    parts = {"aws": aws_lines(usage, responses, express, durations, prices), "models": model_lines(responses, prices)}
    lines = [*parts["aws"], *parts["models"]]
    totals = {name: sum(line.dollars(runs) for line in part) for name, part in parts.items()}
    totals["total"] = sum(totals.values())
    if run.status != "completed":
        cause = f" ({run.error['message']})" if run.error else ""
        display.warn(f"the run is {display.status_of(run.view)}: only what it has done so far is priced{cause}")
    stages = [each for stage in graph.stages for each in (stage, *stage.branches)]
    names = {stage.model for stage in stages}
    names |= {each for name in names if isinstance(model := models.get(name), FallbackModel) for each in model.models}
    if unused := sorted(prices.models.keys() - names):
        display.warn(f"prices.yaml names {', '.join(map(repr, unused))}, which {run.workflow} does not use")
    if as_json:
        priced = [{**asdict(line), "dollars": line.dollars(runs)} for line in lines]
        about = {"workflow": run.workflow, "status": run.status, "runs": runs, "assumed": asdict(durations)}
        display.print_json({**about, "lines": priced, "dollars": totals, "left_out": LEFT_OUT})
    else:
        rows = [
            (line.item, f"{line.per_run:,.10g}", f"${line.price:g}", _dollars(line.dollars(runs)), line.basis)
            for line in lines
        ]
        display.print_table(("item", "one run", "price of a million", f"{runs:,} runs", "basis"), rows)
        print("\nTotal {2}: {0} for AWS and {1} for models.".format(*map(_dollars, totals.values())))
        print(f"Assumed: {invocation_ms} ms an invocation and {model_ms} ms a model call, at {memory_mb} MB.")
        print("An Express child lasts as long as its Lambdas, and hands over to another when its time is up.")
        print(f"Left out: {', '.join(LEFT_OUT)}.")
        if any(line.basis == "placeholder" for line in lines):
            print("A placeholder is no model's real price: put yours in prices.yaml.")
    display.exit_for(run.view)


def _dollars(amount: float) -> str:
    return f"${amount:.6f}" if 0 < amount < 0.005 else f"${amount:,.2f}"
