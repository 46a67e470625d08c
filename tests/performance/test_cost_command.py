import json

import pytest
from typer.testing import CliRunner

from stepward_infra.cli.main import app
from stepward_infra.local.meter import USAGE
from stepward_infra.reports.costs import aws_lines, model_lines
from stepward_infra.reports.durations import Durations, Express
from stepward_infra.reports.prices import Prices, TokenPrice
from support.projects import call, script, turn, write_project

USED = {"usage": {"input": 1000, "output": 100}}


@pytest.fixture
def stepward(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, flow='agent = Agent(instructions="Help.", tools=["pay", "refund"])'))
    (tmp_path / "pay.json").write_text(json.dumps(script(turn(call("pay", amount="1")) | USED, {"text": "Ok"} | USED)))
    (tmp_path / "waits.json").write_text(json.dumps(script(call("refund", amount="1"))))

    def invoke(*args, code=0):
        result = CliRunner().invoke(app, list(args), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in args else result

    return invoke


def test_a_million_runs_cost_the_counts_of_one_times_the_prices(stepward):
    usage = stepward("run", "pay.json", "--json")["usage"]
    cost = stepward("cost", "pay.json", "--json")
    dollars = {line["item"]: line["dollars"] for line in cost["lines"]}
    aws = {
        "transitions": usage["transitions"] * 25,
        "express_executions": 1,
        "express_hand_overs": 0,
        # Policy four times, the model twice, the tool and the hooks.
        "express_gb_seconds": (8 * 0.05 + 2 * 2) / 16 * 16.67,
        "lambda_invocations": usage["lambda_invocations"] * 0.2,
        "write_units": usage["write_units"] * 0.625,
        "read_units": usage["read_units"] * 0.125,
        "s3_requests": usage["s3_requests"] * 5,
        "lambda_gb_seconds": (usage["lambda_invocations"] * 0.05 + 2 * 2) * 0.5 * 16.6667,
    }
    assert dollars == pytest.approx(aws | {"model.input_tokens": 6000, "model.output_tokens": 3000})
    assert cost["dollars"] == pytest.approx({"aws": sum(aws.values()), "models": 9000, "total": sum(dollars.values())})
    assert [line["basis"] for line in cost["lines"]][-3:] == ["assumed", "placeholder", "placeholder"]


def test_prices_and_assumptions_can_be_changed(stepward, tmp_path):
    free = "".join(f"{name}: 0\n" for name in (*USAGE, "express_gb_seconds") if hasattr(Prices, name))
    (tmp_path / "prices.yaml").write_text(f"{free}lambda_gb_seconds: 1000\nmodels:\n  model: {{input: 1, output: 2}}")
    options = ("--runs", "1000", "--invocation-ms", "0", "--model-ms", "500", "--memory-mb", "2048")
    text = stepward("cost", "pay.json", *options).stdout
    assert "Total $4.40: $2.00 for AWS and $2.40 for models." in text
    assert "1,000 runs" in text
    assert "placeholder" not in text


def test_a_run_that_does_not_end_is_priced_with_a_warning(stepward):
    result = stepward("cost", "waits.json", code=3)
    assert "paused for approval: only what it has done so far is priced" in result.stderr
    assert "A placeholder is no model's real price" in result.stdout


def test_bad_input_is_named(stepward, tmp_path):
    assert "absent.json" in stepward("cost", "absent.json", "--json", code=2)["error"]["message"]
    assert "--runs" in stepward("cost", "pay.json", "--runs", "0", code=2).stderr
    (tmp_path / "prices.yaml").write_text("transitions: -1")
    assert "prices.yaml:1: transitions" in stepward("cost", "pay.json", code=2).stderr


def test_each_model_has_its_own_price_and_a_cached_response_has_none():
    responses = [{"model": name, **USED} for name in ("small", "large", "small")]
    responses.append({"model": "large", "cached": True, **USED})
    prices = Prices(models={"small": TokenPrice(1, 2), "large": TokenPrice(10, 20)})
    assert [line.dollars(10**6) for line in model_lines(responses, prices)] == [2000, 400, 10_000, 2000]
    assert aws_lines(dict.fromkeys(USAGE, 0), responses, Express(), Durations(0, 1000, 1024), prices)[-1].per_run == 3


def test_a_slow_model_adds_a_hand_over(stepward):
    lines = {line["item"]: line for line in stepward("cost", "pay.json", "--model-ms", "120000", "--json")["lines"]}
    assert (lines["express_executions"]["per_run"], lines["express_hand_overs"]["per_run"]) == (1, 1)
    assert lines["express_hand_overs"]["dollars"] == pytest.approx(2 * 25 + 1 + 0.2 + 2 * 0.125)


def test_one_run_is_not_rounded_to_nothing_and_a_misspelt_model_is_named(stepward, tmp_path):
    (tmp_path / "prices.yaml").write_text("models: {modle: {input: 1, output: 2}}")
    printed = stepward("cost", "pay.json", "--runs", "1")
    assert "Total $0.00:" not in printed.stdout
    assert "'modle'" in printed.stderr
