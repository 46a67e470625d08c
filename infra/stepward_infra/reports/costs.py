"""What many runs would cost: the counts of one, times the table of prices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepward.formats import Json
from stepward_infra.reports.durations import HAND_OVER, Durations, Express
from stepward_infra.reports.prices import MILLION, PLACEHOLDER, Prices, priced_as

LEFT_OUT = ("API Gateway", "polling", "KMS", "CloudWatch", "X-Ray", "storage", "what tools call")
_COUNTED = ("transitions", "express_executions", "lambda_invocations", "write_units", "read_units", "s3_requests")


@dataclass(frozen=True)
class Line:
    item: str
    per_run: float
    #: Of a million.
    price: float
    #: "counted", "assumed", or "placeholder" for the tokens of a model that has no price.
    basis: str = "counted"

    def dollars(self, runs: int) -> float:
        return self.per_run * runs * self.price / MILLION


def aws_lines(
    usage: Mapping[str, int], responses: Sequence[Json], express: Express, durations: Durations, prices: Prices
) -> list[Line]:
    """`responses` are the run's `model_response` facts."""
    invocations = usage["lambda_invocations"] + express.hand_overs * HAND_OVER["lambda_invocations"]
    seconds = durations.gb_seconds(invocations, len(_uncached(responses)))
    return [
        *(Line(name, usage[name], getattr(prices, name)) for name in _COUNTED),
        Line("express_hand_overs", express.hand_overs, prices.of_counts(HAND_OVER), "assumed"),
        Line("express_gb_seconds", express.gb_seconds, prices.express_gb_seconds, "assumed"),
        Line("lambda_gb_seconds", seconds, prices.lambda_gb_seconds, "assumed"),
    ]


def model_lines(responses: Sequence[Json], prices: Prices) -> list[Line]:
    tokens: Counter[tuple[str, str]] = Counter()
    for response in _uncached(responses):
        tokens.update({(priced_as(response), side): response["usage"][side] for side in ("input", "output")})
    return [
        Line(
            f"{model}.{side}_tokens",
            count,
            getattr(prices.models.get(model, PLACEHOLDER), side),
            "counted" if model in prices.models else "placeholder",
        )
        for (model, side), count in tokens.items()
    ]


def _uncached(responses: Sequence[Json]) -> list[Json]:
    return [response for response in responses if not response.get("cached")]
