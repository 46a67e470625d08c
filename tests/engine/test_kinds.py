"""A kind of stage is all in its own class: the one in `docs/architecture.md` compiles to ASL, and runs."""

import re
from dataclasses import replace

from stepward.definition.graph import Edge, Graph, Stage
from stepward.kinds import KINDS
from stepward_infra.compiler.emit import emit, functions_of
from support.bench import Bench
from support.projects import REPO


def test_the_manuals_new_kind_needs_no_change_to_the_engine_or_the_emitter(tmp_path, monkeypatch):
    exec(re.search(r"```python\n(.*?)```", (REPO / "docs/architecture.md").read_text(), re.DOTALL)[1], names := {})
    monkeypatch.setitem(KINDS, "delay", names["Delay"]())
    stages = Stage("hold", "delay", edges=(Edge("to", "agent"),), timeout=60), Stage("agent", "agent")
    graph = Graph("agent", "hold", stages)
    assert {"hold.Loop", "hold.Wait"} <= emit(graph)["States"].keys()
    assert "stage" not in functions_of(graph)

    bench = Bench(tmp_path, flow='agent = Agent(instructions="Help.")')
    bench.manifests["agent"] = replace(bench.manifests["agent"], graph=graph)
    run = bench.start()
    assert (run.stage, run.route, run.run.main.wait["until"]) == ("hold", "wait", run.now + 60)
    assert run.expire().reply("Done.").result == "Done."


def test_the_core_names_no_kind():
    core = [file for part in ("engine", "handlers", "storage", "views", "api") for file in _sources(part)]
    core += (REPO / "infra/stepward_infra/compiler/emit").glob("*.py")
    named = rf"""\.kind\s*(?:[!=]=|(?:not )?in)\s*[(\[{{]?["'](?:{"|".join(KINDS)})["']"""
    assert len(core) > 40
    assert [file.name for file in core if re.search(named, file.read_text())] == []


def _sources(package):
    return (REPO / "layers/stepward" / package).rglob("*.py")
