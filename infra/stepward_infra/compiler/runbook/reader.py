"""Reads a YAML runbook into a graph. `keys.py` has its keys; the rules that span keys are here."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast, get_args

import rfc8785
from pydantic import BaseModel, ValidationError

from stepward.definition import nodes as stored
from stepward.definition.graph import CONTINUABLE, FALLBACKS, Edge, Graph, Proof, Stage
from stepward.definition.nodes import CheckType
from stepward.formats import Json, dumps
from stepward.kinds.runbook import nodes
from stepward.kinds.runbook.checks import Typed
from stepward.values.hints import suggest
from stepward_infra.compiler.definition import Definition, Sites
from stepward_infra.compiler.problems import Code, CompileError, Place, Problem
from stepward_infra.compiler.prove.claims import ClaimError, parse_claim
from stepward_infra.compiler.runbook.keys import Budget, Dynamic, Node, Runbook, StateHook, Way
from stepward_infra.compiler.runbook.slips import slips
from stepward_infra.documents import Document, DocumentError, Where, explain, read_document

MAX_BYTES = 256 * 1024
_MAX_PROBLEMS = 50
_TYPES: tuple[str, ...] = get_args(CheckType)
_CHECKS: dict[Any, type[BaseModel]] = {
    get_args(model.model_fields["type"].annotation)[0]: model for model in get_args(get_args(Typed)[0])
}
_PARTS: dict[Any, type[BaseModel]] = {"dynamic_before_transfer": Dynamic, "budget": Budget, "state_hooks": StateHook}


def read_runbook(path: Path, shown: str) -> Definition:
    try:
        document = read_document(path, MAX_BYTES)
        book = Runbook.model_validate(document.data)
    except DocumentError as error:
        message, _, fix = error.message.partition("; ")
        raise CompileError([Problem(Code.UNREADABLE, shown, error.line, message, fix)]) from None
    except ValidationError as error:
        raise CompileError(_malformed(document, shown, each) for each in error.errors()[:_MAX_PROBLEMS]) from None
    if slipped := list(slips(document))[:_MAX_PROBLEMS]:
        raise CompileError(Problem(Code.BAD_OPTION, shown, *slip) for slip in slipped)
    return _Reader(book, document, shown).read()


def _malformed(document: Document, shown: str, error: Any) -> Problem:
    where = _as_written(document.data, error["loc"], missing=error["type"] == "missing")
    known = [field.alias or name for name, field in _model_at(error["loc"]).model_fields.items()]
    if error["type"].startswith("union_tag"):
        given = error["input"].get("type")
        text = "a check needs a `type`" if given is None else f"there is no check type {given!r}"
        fix = suggest(str(given), _TYPES, f"use one of {', '.join(_TYPES)}, or quote a sentence that holds ': '")
        error, where = {**error, "msg": f"{text}; {fix}"}, where if given is None else (*where, "type")
    elif error["type"] == "model_attributes_type":
        error = {**error, "msg": "must be a sentence, or a mapping with a `type`"}
    message, _, fix = explain({**error, "loc": where}, known).partition("; ")
    code = Code.UNKNOWN_OPTION if error["type"] == "extra_forbidden" else Code.BAD_OPTION
    return Problem(code if where else Code.UNREADABLE, shown, document.line(where), message, fix)


def _as_written(data: Any, loc: Where, *, missing: bool = False) -> Where:
    """An error's location, without the steps that validation adds: a check's type, and the list round a single one."""
    where: list[Any] = []
    for part in loc[:-1] if missing else loc:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            where.append(part)
            data = data[where[-1]]
    return (*where, *(loc[-1:] if missing else ()))


def _model_at(loc: Where) -> type[BaseModel]:
    """The model that the last key of a location belongs to."""
    if len(loc) > 3:
        return _PARTS.get(loc[2]) or _CHECKS.get(loc[-2], Node)
    return Runbook if len(loc) < 3 else Node if loc[0] == "nodes" else Way


class _Reader:
    def __init__(self, book: Runbook, document: Document, shown: str) -> None:
        self.book, self.document, self.shown = book, document, shown
        self.sites = Sites()
        self.problems: list[Problem] = []
        #: By source and target: the edge, and where it is written.
        self.ways: dict[str, dict[str, tuple[Way, Where]]] = {name: {} for name in book.nodes}

    def at(self, *where: str | int) -> Place:
        return self.shown, self.document.line(where)

    def refuse(self, code: Code, where: Where, message: str, fix: str) -> None:
        self.problems.append(Problem(code, *self.at(*where), message, fix))

    def read(self) -> Definition:
        book = self.book
        self._read_edges()
        if book.initial not in book.nodes:
            fix = suggest(book.initial, book.nodes, "name one of the nodes")
            self.refuse(Code.UNKNOWN_STAGE, ("initial",), f"the initial node {book.initial!r} is unknown", fix)
        if self.problems:  # each would make a node seem terminal or unreachable, and bury the cause
            raise CompileError(self.problems)
        stages = tuple(self._stage(name, node) for name, node in book.nodes.items())
        name = _slug(book.name or "") or _slug(self.document.file.stem) or self.document.file.stem
        locations = {name: self.at("nodes", name) for name in book.nodes}
        standard = frozenset(() if book.express else book.nodes)
        graph = Graph(name, book.initial, stages, tuple(self._claims()), standard=standard, locations=locations)
        return Definition(graph, (self.shown, self.at("name")[1] or 1), self.sites, self.problems)

    def _read_edges(self) -> None:
        for index, way in enumerate(self.book.edges or ()):
            where = ("edges", index)
            if way.source not in self.ways:
                worth_a_hint = len(self.problems) < _MAX_PROBLEMS  # each costs a comparison with every node
                fix = suggest(way.source, self.ways, "declare it under `nodes`") if worth_a_hint else ""
                self.refuse(Code.UNKNOWN_STAGE, (*where, "from"), f"an edge leaves unknown node {way.source!r}", fix)
            elif way.to in self.ways[way.source]:
                line = self.document.line(self.ways[way.source][way.to][1])
                message = f"the edge from {way.source!r} to {way.to!r} is there twice, first on line {line}"
                self.refuse(Code.DUPLICATE, where, message, "put their conditions in one list")
            else:
                self.ways[way.source][way.to] = way, where

    def _claims(self) -> Iterator[Proof]:
        for index, text in enumerate(self.book.proofs):
            try:
                claim = parse_claim(text)
            except ClaimError as error:
                self.problems.append(error.at(self.at("proofs", index)))
                continue
            if claim not in self.sites.claims:
                self.sites.claims[claim] = self.at("proofs", index)
                yield claim

    def _stage(self, name: str, node: Node) -> Stage:
        where, ways = ("nodes", name), self.ways[name]
        edges = {Edge("to", target): self.at(*written, "to") for target, (_, written) in ways.items()}
        continues = []
        for kind in FALLBACKS:
            if (target := getattr(node, kind, None)) == "continue" and kind in CONTINUABLE:
                continues.append(kind)
            elif target:
                edges[Edge(kind, target)] = self.at(*where, kind)
        self.sites.edges |= {(name, edge): place for edge, place in edges.items()}
        self.sites.tools |= {(name, tool): self.at(*where, "tools", index) for index, tool in enumerate(node.tools)}
        self._check_keys(name, node)
        # A runbook that loops for good, with no terminal node at all, fails once its visits run out.
        endless = ("failed",) if all(self.ways.values()) else ()
        return Stage(
            name=name,
            kind="node",
            edges=tuple(sorted(edges)),
            endings=endless if ways else (node.ending or "completed",),
            tools=tuple(dict.fromkeys(node.tools)),
            requires=tuple(dict.fromkeys(node.requires)),
            continues=tuple(continues),
            budget_tokens=node.budget.tokens,
            budget_tool_calls=node.budget.tool_calls,
            node=cast(stored.Node, self._data(name, node)),
            **node.model_dump(include={"max_visits", "max_turns", "max_history", "timeout", "model"}),
        )

    def _check_keys(self, name: str, node: Node) -> None:
        where, terminal = ("nodes", name), not self.ways[name]
        if node.name not in (None, name):
            self.refuse(Code.BAD_NAME, (*where, "name"), f"node {name!r} is also called {node.name!r}", "keep one name")
        if node.ending and not terminal:
            message = f"node {name!r} has an `ending`, and also an edge out"
            self.refuse(Code.BAD_OPTION, (*where, "ending"), message, "only a node with no edge out ends the run")
        for key in ("before_transfer", "dynamic_before_transfer", "min_evidence"):
            if terminal and key in node.model_fields_set and getattr(node, key):
                message = f"node {name!r} has no edge out, so its `{key}` would never apply"
                self.refuse(Code.BAD_OPTION, (*where, key), message, "add an edge, or move it to the node before")

    def _data(self, name: str, node: Node) -> Json:
        where, ways = ("nodes", name), dict(sorted(self.ways[name].items()))
        data: Json = {"prompt": node.prompt or node.pre_request or ""}
        data |= {key: self._checks(name, node, where, key) for key in ("in_hook", "before_transfer", "out_hook")}
        data["exits"] = {
            target: {
                **{key: self._checks(name, way, written, key) for key in ("condition", "hook")},
                "max_attempts": way.max_attempts or node.max_turns,
            }
            for target, (way, written) in ways.items()
        }
        if not ways:  # a terminal node is never left, so its out_hook runs on entry
            data["in_hook"], data["out_hook"] = data["in_hook"] + data["out_hook"], []
        reminders = [hook.prompt for hook in node.state_hooks]
        if node.multi_agent is not None:
            # Sorted, so that the order of its keys does not reach the definition's hash.
            shares = json.dumps(
                node.multi_agent, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
            )
            reminders.append(f"Share out the work as follows: {shares}")
            if node.multi_agent.get("required") is not False:
                item = "The work that this node shares out is finished"
                data["before_transfer"].insert(0, {"type": "checklist", "items": [item], "blocking": True})
        if "dynamic_before_transfer" in node.model_fields_set:
            rules = node.dynamic_before_transfer
            data["dynamic"] = rules.model_dump(exclude={"required", "stale_policy"})
            data["dynamic"]["min_items"] = max(rules.min_items, int(rules.required))
        called = {tool for stage, tool in self.sites.calls if stage == name}
        by_default = "dynamic" not in data and not called.issuperset(node.tools)
        by_model = node.worker == "model" if node.worker else by_default
        optional = {"reminders": reminders, "min_evidence": node.min_evidence, "worker": by_model and "model"}
        data |= {key: value for key, value in optional.items() if value}
        self._check_gate(name, data)
        return data

    def _checks(self, name: str, owner: Node | Way, where: Where, key: str) -> list[Json]:
        checks, least = [each.data() for each in getattr(owner, key)], self.book.nodes[name].min_evidence
        for index, check in enumerate(checks):
            written = (*where, key, index)
            if check["type"] == "tool":
                self.sites.calls.setdefault((name, check["name"]), self.at(*written))
                if key != "in_hook":
                    self.sites.checks.setdefault((name, check["name"]), self.at(*written))
            if key in ("before_transfer", "condition") and check["blocking"] and nodes.is_below(check, least):
                message = f"this check's evidence is {nodes.evidence(check)}, and node {name!r} needs {least}"
                fix = "use a stronger type of check, set `blocking: false`, or lower `min_evidence`"
                self.refuse(Code.WEAK_EVIDENCE, written, message, fix)
            try:
                rfc8785.dumps(check)
            except rfc8785.CanonicalizationError:
                self.refuse(Code.BAD_OPTION, written, "this check holds an integer beyond 2^53", "put it in quotes")
                checks[index] = {**check, "args": {}, "equals": None, "one_of": []}
        return checks

    def _check_gate(self, name: str, data: Json) -> None:
        for target, way in data["exits"].items():
            gated = any(check["blocking"] for check in (*data["before_transfer"], *way["condition"]))
            if "min_evidence" in data and not gated:  # a check that the worker chooses is no gate
                message = (
                    f"node {name!r} needs {data['min_evidence']} evidence, and nothing checks its move to {target!r}"
                )
                self.refuse(Code.WEAK_EVIDENCE, self.ways[name][target][1], message, "add a blocking check")
        repeated = [data[key] for key in ("before_transfer", "out_hook") for _ in data["exits"]]
        if len(dumps([data, *repeated])) > MAX_BYTES:
            message = f"node {name!r} is over {MAX_BYTES // 1024} KB, with its checks shown once for each exit"
            self.refuse(Code.MACHINE_LIMIT, ("nodes", name), message, "split it")
        if data.get("worker") == "model" and any(map(nodes.takes_workers_word, data["in_hook"])):
            key = "in_hook" if self.book.nodes[name].in_hook else "out_hook"
            message = f"the model works at node {name!r}, and can confirm nothing except by taking an exit"
            fix = "make this a `message` that does not block, or move it to an edge's `condition`"
            self.refuse(Code.BAD_OPTION, ("nodes", name, key), message, fix)
        if data.get("worker") == "model" and data.get("dynamic"):
            message = f"the model works at node {name!r}, and cannot add checks"
            fix = "remove `dynamic_before_transfer`, or set `worker: outside`"
            self.refuse(Code.BAD_OPTION, ("nodes", name, "dynamic_before_transfer"), message, fix)


def _slug(title: str) -> str:
    """A runbook's name may be any text, and a state machine's may not."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", title) if not unicodedata.combining(each))
    return re.sub(r"[^A-Za-z0-9_-]+", "-", letters).strip("-")[:64]
