"""Cold starts, and then what a turn costs: every system does the same 200 turns, ten at a time, one after another."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from statistics import median

import bills
from endpoint import Endpoint
from processes import Peer, Process, Stepward, System
from report import spread, table

from stepward_infra.local.cloud import LocalCloud

PEERS = {
    "LangGraph, as it comes": "langgraph_agent.py",
    "LangGraph, tuned": "langgraph_tuned.py window",
    "LangGraph, tuned, delta channel": "langgraph_tuned.py delta",
    "Strands, saving each message": "strands_agent.py message",
    "Durable SDK": "durable_agent.py",
    "LangGraph, tuned, saving only at the end": "langgraph_tuned.py exit",
    "Strands, as it comes: saving only at the end": "strands_agent.py invocation",
}
COLD_PEERS = ("LangGraph, as it comes", "LangGraph, tuned", "Strands, saving each message", "Durable SDK")
COLD_ROUNDS = 25
#: Seconds that the model and the tool each take, in alternate blocks. A process that has been idle is slower at first.
PACES = (0, 0.03)
#: Ten turns hold one of Stepward's snapshots, and one of the delta channel's.
BLOCK, WARM_UP, COUNTED, TURNS = 10, 20, 100, 200


def _builders(endpoint: Endpoint, cloud: LocalCloud, names) -> dict[str, Callable[[], System]]:
    peers = {name: lambda name=name: Peer(endpoint, PEERS[name]) for name in names}
    return {"Stepward": lambda: Stepward(endpoint, cloud), **peers}


def _label(system: str, process: str) -> str:
    return f"{system}, {process}" if process else system


def cold_starts(endpoint: Endpoint, cloud: LocalCloud) -> None:
    floor, ready, first = [], defaultdict(list), defaultdict(list)
    for _ in range(1 + COLD_ROUNDS):
        with closing(Process(endpoint, "testing", sys.executable, "bare_boto3.py")) as bare:
            floor.append(bare.ask("stats")["cpu_ms"])
        for name, build in _builders(endpoint, cloud, COLD_PEERS).items():
            with closing(build()) as system:
                for process, stats in system.stats().items():
                    ready[_label(name, process)].append(stats["cpu_ms"])
                system.run_to(1)
                system.usage()
                for process, stats in system.stats().items():
                    first[_label(name, process)].append(stats["cpu_ms"])
    base = median(floor[1:])  # the first round writes the bytecode
    rows = [["boto3 with one client", spread(floor[1:], 0), "1.00", "", ""]]
    for name in ready:
        cells = [(spread(ms[1:], 0), f"{median(ms[1:]) / base:.2f}") for ms in (ready[name], first[name])]
        rows.append([name, *cells[0], *cells[1]])
    table("Cold start", ["Process", "CPU ms until ready", "Over boto3", "Until one turn is done", "Over boto3"], rows)


def warm_turns(endpoint: Endpoint, cloud: LocalCloud) -> None:
    with ExitStack() as stack:
        systems = {name: stack.enter_context(closing(new())) for name, new in _builders(endpoint, cloud, PEERS).items()}
        loads, cpu, counts, peaks = defaultdict(list), defaultdict(list), {}, defaultdict(list)
        for name, system in systems.items():
            for turn in range(WARM_UP - BLOCK + 1, WARM_UP + 1):
                system.run_to(turn)
                loads[name].append(system.requests_to_load())
        for turn in range(WARM_UP, TURNS + 1, BLOCK):
            systems["Stepward"].poll()
            pace = PACES[turn // BLOCK % len(PACES)]
            for name, system in systems.items():
                system.pace(pace)
                usage, before = system.usage(), system.stats()
                if turn in (WARM_UP, TURNS):
                    for process, stats in before.items():
                        peaks[_label(name, process)].append(stats["peak_mb"])
                if turn == TURNS:
                    loads[name].append(system.requests_to_load())
                    continue
                system.run_to(turn + BLOCK)
                usage, after = system.usage() - usage, system.stats()
                cpu[name, pace].append(sum(after[each]["cpu_ms"] - before[each]["cpu_ms"] for each in after) / BLOCK)
                if turn == COUNTED:
                    counts[name] = bills.times(usage, 1 / BLOCK)

    rows = [
        [name, *(cell for pace in PACES for cell in _beside(cpu[name, pace], cpu["Stepward", pace]))]
        for name in systems
    ]
    columns = [title for pace in PACES for title in (f"CPU ms, with waits of {pace:g} s", "Stepward over this")]
    table("CPU for a warm turn", ["System", *columns], rows)
    counts["Stepward"] = bills.with_time(cloud, counts["Stepward"])
    rows = [
        [name, bills.listed(usage), f"{bills.dollars(usage):.2f}", max(filter(None, loads[name]), default="n/a")]
        for name, usage in counts.items()
    ]
    table(f"A turn, at turn {COUNTED}", ["System", "Counts", "$ a million turns", "Most requests to load"], rows)
    rows = [[name, f"{early:.1f}", f"{late:.1f}", f"{late / early - 1:.1%}"] for name, (early, late) in peaks.items()]
    table("Peak memory", ["Process", f"MB at turn {WARM_UP}", f"MB at turn {TURNS}", "Growth"], rows)
    bills.report(endpoint, cloud, counts)


def _beside(theirs: list[float], ours: list[float]) -> tuple[str, str]:
    return spread(theirs, 1), f"{median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}"
