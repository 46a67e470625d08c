"""A recording, written as a scenario that expects the run to go as it went."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from stepward.definition.graph import branch_of
from stepward.errors import StepwardError
from stepward.formats import Json
from stepward.vault.detectors import TOKEN, Scanner, category_of
from stepward_infra.compiler.build import Compiled
from stepward_infra.local.cloud import LocalCloud
from stepward_infra.local.expectations import calls_in, gates_in, unnamed
from stepward_infra.replay.first_state import FirstState
from stepward_infra.replay.recording import Beat, Recording
from stepward_infra.replay.requests import REQUESTS
from stepward_infra.replay.stand_ins import Unheard, no_direct_calls

#: The list of a scenario that answers each pause.
_LISTS = {"reply": "replies", "approval": "approvals", "signal": "signals"}
#: Numbers are tried in each until its detector takes the value. Any other category gets a six-digit code.
_MADE_UP = {
    "CARD": "400000000000{:04d}",
    "IBAN": "GB82WEST1234569876{:04d}",
    "NHS": "999 000 {:04d}",
    "NINO": "AB12{:04d}C",
    "SSN": "123-45-{:04d}",
    "EMAIL": "person{}@example.com",
    "PHONE": "+44 20 7946 {:04d}",
    "POSTCODE": "EC{}A 1BB",
}
_FILE_HEADS = {
    "application/pdf": b"%PDF-",
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF89a",
    "image/webp": b"RIFF0000WEBP",
}


def write_scenario(root: Path, recording: Recording, file: Path) -> list[str]:
    """Write it, and play it under the project at `root`. Returns what of its `expect` is not met."""
    if file.exists():
        raise StepwardError(f"{file} exists already: remove it, or name another file")
    script = _Script(recording, root.resolve(), file.resolve().with_suffix(".files"))
    cloud = LocalCloud(root, claims=list(recording.run.claims))
    cloud.world = Unheard(cloud.world.root_of, cloud.world.access)
    with no_direct_calls(), cloud:
        data = script.written(cloud.deployment.compiled)
        if manifest := cloud.deployment.compiled.manifests.get(data["workflow"]):  # so that no tool's code runs
            data["tools"] |= {name: {"results": []} for name in manifest.tools if name not in data["tools"]}
        cloud.scenario(data)
        for path, content in {**script.files, file: _text(data, file).encode()}.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        try:
            return cloud.start(file.resolve()).play().unmet
        except StepwardError as error:
            return [str(error)]


def _text(data: Json, file: Path) -> str:
    if file.suffix == ".json":
        return json.dumps(data, indent=2) + "\n"
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width, yaml.default_flow_style = 4096, None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(json.loads(json.dumps(data)), out)  # a copy in which nothing is shared, so with no aliases
    return out.getvalue()


@dataclass
class _Script:
    recording: Recording
    root: Path
    folder: Path
    #: Stand-ins for the run's files, which hold only a hash.
    files: dict[Path, bytes] = field(default_factory=dict)
    _values: dict[str, str] = field(default_factory=dict)

    def written(self, compiled: Compiled) -> Json:
        run, first = self.recording.run, self.recording.beats()[0]
        if run.parent_run_id:
            raise self._unscriptable(first)
        started, steps = first.fact("started"), defaultdict[str, list[Any]](list)
        for name, step in self._steps():
            steps[name].append(step)
        start = {
            "principal": run.principal,
            "tenant": run.tenant,
            "claims": run.claims,
            "key": run.key,
            "message": first.fact("message").get("text"),
            "context": FirstState(compiled, started).context,
            "files": self._files(first.fact("message")),
            "breakpoints": first.fact("breakpoints_set").get("stages"),
        }
        given = self._made_up({name: value for name, value in (start | steps).items() if value})
        tools = self._made_up(self._tools())
        values = f" Made up, in place of tokens: {', '.join(self._values.values())}." if self._values else ""
        about = {"description": f"Recorded from {run.run_id}.{values}", "workflow": run.workflow}
        return {**about, **given, **_unnamed(self._turns()), "tools": tools, "expect": _unnamed(self._expect())}

    def _unscriptable(self, beat: Beat) -> StepwardError:
        run_id, what = self.recording.run.run_id, REQUESTS.get(beat.record["type"], ("", "is failed from outside"))[1]
        fix = f"keep its ledger with `stepward trace {run_id} --export FILE`, and replay that"
        return StepwardError(f"at record {beat.record['seq']} the run {what}, which a scenario cannot script: {fix}")

    def _steps(self) -> Iterator[tuple[str, Any]]:
        """What people and other systems did, each under the scenario's key for it."""
        wait, since, added = Json(), 0.0, Json()
        for beat in self.recording.beats()[1:]:
            kind, waits_for = beat.record["type"], _LISTS.get(wait.get("reason", ""))
            if kind == "message":
                files = self._files(fact := beat.fact("message"))
                yield "replies", {"message": fact["text"] or None, "files": files} if files else fact["text"]
            elif kind == "vote":
                yield "approvals", self._ballot(beat.fact("vote"))
            elif kind == "cancel" and waits_for:
                yield waits_for, {"cancel": True}
            elif kind == "checks":
                fact = beat.fact("checks_added")
                added = {"checks": [*added.get("checks", ()), *fact["checks"]], "basis": fact["basis"]}
            elif kind == "move":
                yield "moves", {name: beat.fact("move_requested")[name] for name in ("to", "note")} | added
                added = {}
            elif kind == "report" and (fact := beat.fact("checked"))["evidence"] == "reported":
                yield "reports", {"result": "pass" if fact["passed"] else "fail", "detail": fact["detail"]}
            elif kind == "policy" and (signal := self._signal(beat)):
                yield "signals", signal
            elif kind == "policy" and waits_for and beat.at >= wait["until"]:
                is_nudge = beat.fact("approval_reminder", "approval_escalated")
                yield waits_for, {"wait": {"seconds": int(beat.at - since) + 1}} if is_nudge else {"expire": True}
                wait = {}
            elif kind not in ("policy", "model", "stage", "ending", "signal", "report", "reveal", "erase", "free"):
                raise self._unscriptable(beat)
            if kind in ("message", "signal", "cancel") or beat.fact("moved", "dispatched"):
                wait = {}
            if beat.fact("waiting"):
                wait, since = beat.fact("waiting"), beat.at

    def _signal(self, beat: Beat) -> Json | None:
        """A scenario sends each when it is waited for, however early it came."""
        result = beat.fact("fulfilled").get("result")
        sent = (fact for fact in self.recording.facts if fact["type"] == "signalled")
        return result if any(result == {"name": fact["name"], "data": fact["data"]} for fact in sent) else None

    def _ballot(self, vote: Json) -> Json:
        asked = (fact["approval"] for fact in self.recording.facts if fact["type"] == "approval_requested")
        editable = next(each["editable"] for each in asked if each["approval_id"] == vote["approval_id"])
        edits = {name: value for name, value in vote.get("args", {}).items() if name in editable}
        ballot = {name: vote[name] for name in ("decision", "by", "groups", "comment")} | {"args": edits}
        return {name: value for name, value in ballot.items() if value}

    def _turns(self) -> Json:
        """By stage, and for a `ForEach` by item."""
        scripts: Json = {"model": defaultdict(list), "items": defaultdict(list)}
        for lane, events in self.recording.events.lanes.items():
            item = None
            for event in events:
                fact = event.fact
                if fact["type"] == "item_began":
                    item = self._made_up(fact["text"])
                    scripts["items"].pop(item, None)  # an equal item's turns
                if event.kind != "turn":
                    continue
                stage = f"{event.stage}.{branch_of(lane)}" if lane else event.stage
                turns = scripts["model"][stage] if item is None else scripts["items"][item]
                errors = turns.pop()["errors"] if turns and list(turns[-1]) == ["errors"] else []
                if fact["type"] == "fault":
                    turns.append({"errors": [*errors, "denied"]})
                    continue
                calls = [{"name": call["name"], "args": call["args"]} for call in fact["calls"]]
                turn = {"text": fact["text"], "calls": calls, "errors": errors, "usage": fact["usage"]}
                turn = {name: value for name, value in turn.items() if value}
                turns.append(
                    turn if fact["stop"] == "end" and (calls or fact["text"]) else turn | {"stop": fact["stop"]}
                )
        return {name: dict(script) for name, script in scripts.items() if script or name == "model"}

    def _tools(self) -> Json:
        tools: Json = {}
        for fact in sorted(self.recording.results.values(), key=lambda fact: fact["n"]):
            how = "raises" if fact["type"] == "outcome_unknown" else "returns" if fact["status"] == "ok" else "error"
            result = {"args": fact["args"], how: fact["data"] if how == "returns" else fact["data"]["error"]}
            tools.setdefault(fact["name"], {"results": []})["results"].append(result)
        return tools

    def _expect(self) -> Json:
        """Arguments and a result may hold what `self.now()` or `self.uuid()` gave, which no scenario can repeat."""
        run, facts = self.recording.run, self.recording.facts
        notes = (note for fact in facts for note in fact.get("proposal", {}).get("notes", ()))
        path = [facts[0]["stage"], *(fact["to"] for fact in facts if fact["type"] == "moved")]
        expect = {"status": run.status, "path": path, "calls": calls_in(facts), "gates": gates_in(facts)}
        if any(note["kind"] != "say" for note in notes):
            return expect | {"calls": [{"name": call["name"]} for call in calls_in(facts)]}
        return expect | {"result": run.ending["result"]} if run.ending else expect

    def _files(self, message: Json) -> list[str]:
        paths = []
        for file in message.get("files", ()):
            path = (
                self.folder / str(len(self.files) + 1) / (re.sub(r"[^\w.-]", "_", file["name"])[-50:].strip(".") or "_")
            )
            self.files[path] = _FILE_HEADS[file["media_type"]] + f"\nStands in for {file['sha256']}\n".encode()
            paths.append((path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix())
        return paths

    def _made_up(self, data: Any) -> Any:
        """With a value for each token, which the run that it starts will tokenise for itself."""

        def value(token: re.Match[str]) -> str:
            if token[0] not in self._values:
                taken = set(self._values.values())
                self._values[token[0]] = next(each for each in _candidates(category_of(token[0])) if each not in taken)
            return self._values[token[0]]

        return json.loads(TOKEN.sub(value, json.dumps(data)))


def _candidates(category: str) -> Iterator[str]:
    if template := _MADE_UP.get(category):
        scanner = Scanner([category.lower()])
        yield from (each for each in map(template.format, range(1, 10_000)) if scanner.redacted(each) != each)
    yield from map(str, count(100_001))


def _unnamed(data: Json) -> Json:
    return dict(json.loads(unnamed(json.dumps(data))))
