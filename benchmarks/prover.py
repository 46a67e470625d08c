"""Times reading, checking and proving one workflow file, from 6 stages to 5,000.

Run: python benchmarks/prover.py
"""

import platform
import random
import statistics
import tempfile
import time
from pathlib import Path

from stepward_infra.compiler.project import read_graphs
from stepward_infra.compiler.prove.on_graph import prove

#: Stages, and how many times each size is timed.
SIZES = {6: 101, 100: 41, 500: 11, 1000: 7, 2500: 5, 5000: 5}


def source(stages: int) -> str:
    """A line of code stages. Each calls a tool, goes on or back, and has a fallback edge to an earlier stage."""
    rng = random.Random(stages)
    text = f"""from stepward import Transition, Workflow, stage

class Long(Workflow):
    proofs = ["s1:s2 -> [pay]", "s{stages // 2} -> [s{stages - 1}]"]
"""
    for index in range(stages - 1):
        text += f"""
    @stage(initial={index == 0}, tools=["check"], on_error="s{rng.randint(0, index)}")
    async def s{index}(self):
        if await self.tools.check(order_id=self.state.order_id):
            return Transition.to("s{index + 1}", update={{"step": {index}}})
        return Transition.to("s{rng.randint(0, index)}")
"""
    return f"""{text}
    @stage(tools=["pay"])
    async def s{stages - 1}(self):
        return Transition.complete(await self.tools.pay())
"""


def measure(file: Path) -> float:
    """In milliseconds."""
    start = time.perf_counter()
    (graph,) = read_graphs(file.parent, file)
    verdicts = prove(graph)
    end = time.perf_counter()
    assert [verdict.holds for verdict in verdicts] == [True, True]
    return (end - start) * 1000


def main() -> None:
    print(f"Python {platform.python_version()}, {platform.machine()}; medians")
    print(f"{'stages':>7} {'parse + proof, ms':>18} {'ms a stage':>11}")
    with tempfile.TemporaryDirectory() as folder:
        for stages, repeats in SIZES.items():
            file = Path(folder) / f"long_{stages}.py"
            file.write_text(source(stages))
            total = statistics.median(measure(file) for _ in range(repeats))
            print(f"{stages:>7} {total:>18.1f} {total / stages:>11.2f}")


if __name__ == "__main__":
    main()
