"""Counts, times list prices and set against quotas. What depends on time is calculated from the assumed durations."""

from collections import Counter
from contextlib import closing

from endpoint import Endpoint
from processes import PEERS_PYTHON, Process
from report import table

from stepward_infra.compiler.emit import loops
from stepward_infra.compiler.emit.express import lasts
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.reports.durations import HAND_OVER, Durations, express_for, express_of
from stepward_infra.reports.prices import MILLION, Prices

ASSUMED = Durations()
#: For a million, in us-east-1. Data written is $0.25 a GB.
DURABLE_PRICES = {"durable_operations": 8.0, "durable_bytes": 0.25e-3}
#: For each second, from AWS's "Step Functions service quotas": in most Regions, and in the three largest.
QUOTAS = {"transitions": (800, 5000), "runs": (150, 300), "express_executions": (6000, 6000), "waits": (300, 500)}

ANSWER, PAYMENT = "A run that only answers", "A run with a lookup, an approval and a payment"
TEN, EXCHANGE = "A run of ten turns", "A further exchange of a chat"
LOOK, REFUND, DONE = {"name": "fetch", "args": {"key": "key-0"}}, {"name": "refund"}, {"text": "Done."}
#: The calls that the model makes, one to a turn, before it answers.
RUNS = {ANSWER: [], PAYMENT: [LOOK, REFUND], TEN: [{**LOOK, "args": {"key": f"key-{n}"}} for n in range(9)]}
#: Two chats, which differ by a whole number of snapshot periods.
SHORT_CHAT, LONG_CHAT = 10, 20


def dollars(counts: Counter[str]) -> float:
    """For a million times these, without Lambda time or the model."""
    return Prices().of_counts(counts) + sum(counts[kind] * price for kind, price in DURABLE_PRICES.items())


def times(counts: Counter[str], factor: float) -> Counter[str]:
    return Counter({kind: count * factor for kind, count in counts.items()})


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{round(counts[kind], 3):g} {kind.replace('_', ' ')}" for kind in sorted(+counts)) or "nothing"


def with_time(cloud: LocalCloud, turn: Counter[str]) -> Counter[str]:
    """One of Stepward's turns. The hand-overs that the benchmark's own pauses caused give way to a slow model's."""
    turn = turn - times(Counter(HAND_OVER), turn["express_executions"])
    (loop,) = loops(cloud.deployment.compiled.manifests["looping"].graph)
    express = express_for([([ASSUMED.ms(turn["lambda_invocations"], 1)] * MILLION, lasts(loop))], ASSUMED)
    added = times(Counter(HAND_OVER), express.hand_overs) + Counter(express_gb_seconds=express.gb_seconds)
    return turn + times(added, 1 / MILLION)


def report(endpoint: Endpoint, cloud: LocalCloud, turns: dict[str, Counter[str]]) -> None:
    """`turns` has one further turn of each system."""
    ours, theirs = _stepward(cloud), _durable(endpoint)
    rows = [
        [name, *(cell for side in (ours, theirs) for cell in (listed(side[name]), f"{dollars(side[name]):.2f}"))]
        for name in ours
    ]
    table("Whole runs", ["Work", "Stepward", "$ a million", "Durable SDK", "$ a million"], rows)

    rows = [[name, *(_binds(ours[name], large) for large in (False, True))] for name in ours]
    rows = [[name, *(f"{rate:,.0f} ({kind.replace('_', ' ')})" for rate, kind in rates)] for name, *rates in rows]
    table("The first Step Functions quota, calculated", ["Each second", "In most Regions", "In the largest"], rows)

    peers = ("LangGraph, tuned", "Durable SDK")
    rows = [
        ["A million further turns", "at most $9", *(f"${dollars(turns[name]):.2f}" for name in ("Stepward", *peers))],
        [f"{ANSWER}: Standard transitions", "at most 5", ours[ANSWER]["transitions"], "", ""],
        [f"{PAYMENT}: Standard transitions", "at most 8", ours[PAYMENT]["transitions"], "", ""],
        [
            "Turns a second before a Step Functions quota binds, at ten to a run, in most Regions",
            "at least 1,500",
            *(f"{_binds(ours[TEN], False)[0] * (len(RUNS[TEN]) + 1):,.0f}", "", ""),
        ],
        *(
            [f"{name}: a million", "", f"${dollars(ours[name]):.2f}", "", f"${dollars(theirs[name]):.2f}"]
            for name in ours
        ),
    ]
    title = f"Targets, at list prices, calculated for a model of {ASSUMED.model_ms / 1000:g} s"
    table(title, ["Measure", "Target", "Stepward", *peers], rows)
    if dearer := [name.lower() for name in ours if dollars(ours[name]) > dollars(theirs[name])]:
        print(f"\nThese cost more than on durable functions: {'; '.join(dearer)}.")


def _binds(counts: Counter[str], large: bool) -> tuple[float, str]:
    return min((quota[large] / counts[kind], kind) for kind, quota in QUOTAS.items() if counts[kind])


def _stepward(cloud: LocalCloud) -> dict[str, Counter[str]]:
    def played(workflow: str, model: list[dict], **more) -> Counter[str]:
        run = cloud.run({"workflow": workflow, "message": "Hello", "model": model, **more})
        assert run.status == "completed" or run.paused_for == "reply", run
        express = express_of(run.ledger, cloud.deployment.compiled.manifests[workflow].graph, ASSUMED)
        counts = Counter(run.usage, runs=1, waits=len(run.facts("waiting")), express_gb_seconds=express.gb_seconds)
        return counts + times(Counter(HAND_OVER), express.hand_overs)

    def chat(exchanges: int) -> Counter[str]:
        return played("chatting", [DONE] * exchanges, replies=["Go on."] * (exchanges - 1))

    for workflow in ("shopping", "chatting"):  # a deployment's first run also stores its manifest
        played(workflow, [DONE])
    runs = {
        name: played("shopping", [*({"calls": [call]} for call in calls), DONE], approvals=["approve"])
        for name, calls in RUNS.items()
    }
    return runs | {EXCHANGE: times(chat(LONG_CHAT) - chat(SHORT_CHAT), 1 / (LONG_CHAT - SHORT_CHAT))}


def _durable(endpoint: Endpoint) -> dict[str, Counter[str]]:
    def plan(calls: list[dict]) -> list[str]:
        return [*(kind for call in calls for kind in ("model", *["wait"] * (call == REFUND), "tool")), "model"]

    with closing(Process(endpoint, "testing", PEERS_PYTHON, "durable_runs.py")) as peer:
        runs = {name: Counter(peer.ask("counts", plan(calls))) for name, calls in RUNS.items()}
        return runs | {EXCHANGE: Counter(peer.ask("counts", ["model", "wait", "model"])) - runs[ANSWER]}
