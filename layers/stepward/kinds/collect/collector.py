"""One step of a collecting stage: from what the user or the model has just said to the next proposal."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

from stepward.engine.step import Step
from stepward.errors import DefinitionError
from stepward.formats import Json
from stepward.journal.memory import Memo
from stepward.journal.proposals import Ask, CodeProposal, Exiting, FallingBack, Generate, Progress, Requesting
from stepward.kinds.code.body import collected_models, without
from stepward.kinds.collect import confidential
from stepward.kinds.collect.sheet import Problem, Sheet
from stepward.slots import extraction, reading, wording
from stepward.slots.form import Slot, form_of, nest
from stepward.slots.sentences import local_extractor
from stepward.slots.turn import REFUSE, Extraction, Turn
from stepward.vault.detectors import TOKEN
from stepward.vault.sealer import Sealer


def check(workflow: Any, options: Any) -> None:
    """For the compiler. Raises `DefinitionError` if the stage could not collect as it is declared."""
    form = form_of(options.collect)
    if not form.slots:
        raise DefinitionError(f"{options.collect.__name__} has no fields to collect")
    wording.check(options, form)
    if options.extractor is not None and not callable(options.extractor):
        raise DefinitionError("`extractor` is a function that takes a Turn, and returns an Extraction or None")
    locale = workflow.locale
    if locale is not None and not (isinstance(locale, str) and reading.LOCALE.fullmatch(locale)):
        raise DefinitionError('`locale` is a language, and usually a region, such as "en-GB"')


class Collector:
    def __init__(self, step: Step, workflow: Any, sealer: Sealer) -> None:
        self._step, self._sealer, self._locale = step, sealer, workflow.locale
        self._options = getattr(workflow, step.lane.stage).options
        self._forms = {name: form_of(model) for name, model in collected_models(step, workflow).items()}
        self._form = form = self._forms[step.lane.stage]
        self._memo = step.lane.memo
        self._again: list[str] = list(self._memo.get("again", ()))
        self._heard = Progress()
        self._foreign, owners = self._ownership()
        inherited = {} if step.run.stack and not self._memo else step.run.slots  # a digression starts afresh
        stored = {name: value for name, value in inherited.items() if name not in self._foreign}
        self._sheet = Sheet(form, form.flat(stored | self._memo.get("own", {})), sealer, owners)

    def _ownership(self) -> tuple[set[str], dict[str, list[Sheet]]]:
        """In a digression: the fields that belong to other stages, and the slots that it may override even so."""
        step, graph = self._step, self._step.graph
        waiting = [frame["stage"] for frame in step.run.stack]
        if not waiting:
            return set(), {}
        entered = {edge.target for stage in graph.stages for edge in stage.edges if edge.kind != "digress"}
        others = [name for name in self._forms if name in waiting or name in entered or name == graph.initial]
        foreign = {field for name in others for field in self._forms[name].members}
        owners = {}
        for slot in self._form.slots:
            names = [name for name in waiting if slot.partition(".")[0] in self._forms[name].members]
            allowed = (step.stage.allow_slot_overrides or graph.stage(name).allow_slot_overrides for name in names)
            if names and all(allowed) and all(slot in self._forms[name].slots for name in names):
                forms = (self._forms[name] for name in names)
                owners[slot] = [Sheet(form, form.flat(step.run.slots), self._sealer) for form in forms]
        return foreign, owners

    def advance(self) -> CodeProposal | Progress:
        """The next proposal. It has no `kind` once the slots are complete: the body proposes the rest."""
        step, lane, memo = self._step, self._step.lane, self._memo
        awaits = memo.get("awaits") if lane.answer is not None else None
        if awaits == "phrasing":
            return self._ask(self._form.slots[memo["asked"] or ""], memo.get("preface", ""), lane.answer.strip())
        turn = self._turn(lane.message)
        if not memo:
            others = {field for form in self._forms.values() if form is not self._form for field in form.members}
            self._sheet.recheck((s for s in self._form.slots.values() if s.name.partition(".")[0] in others), turn)
        found: Extraction | None = Extraction()
        if awaits == "extraction":
            found = extraction.from_model(lane.answer, turn, self._form)
        elif awaits == "reply" and turn.asked and turn.asked.vaulted and TOKEN.fullmatch(turn.message):
            turn, found = self._confidential(turn.asked, turn)
        elif awaits == "reply" or (not memo and step.run.unread and not self._sheet.breach):
            found = self._extract(turn)
        if found is None:
            request = extraction.model_request(turn, self._form, memo.get("question", ""))
            kept = Memo(awaits="extraction", asked=memo.get("asked"), question=memo.get("question", ""))
            return self._request(request, kept)
        return self._respond(found, turn, replied=awaits is not None and turn.asked is not None)

    def _turn(self, message: str) -> Turn:
        step, slots = self._step, self._form.slots
        intents = {name: step.graph.stage(name).description for name in step.stage.targets("digress")}
        today = datetime.fromtimestamp(step.now, UTC).date()
        asked = slots.get(self._memo.get("asked") or "")
        return Turn(message, asked, slots, dict(self._sheet.values), intents, self._locale, today)

    def _extract(self, turn: Turn) -> Extraction | None:
        found = (self._options.extractor or local_extractor)(turn)
        if not isinstance(found, Extraction | None):
            raise TypeError(f"the extractor must return an Extraction or None, not {type(found).__name__}")
        return found

    def _confidential(self, slot: Slot, turn: Turn) -> tuple[Turn, Extraction | None]:
        """The reply to a Vaulted slot is one token. It is shown to others only if the secret cannot be in it."""
        reply = self._sealer.open(turn.message)
        found = confidential.read(slot, replace(turn, message=reply), self._sealer.mask)
        opened = replace(turn, message=self._sealer.mask(reply))
        if isinstance(found, Extraction):
            return opened, found
        if found is confidential.Doubt.SHOW:
            self._heard = {"heard": opened.message}
            return opened, self._extract(opened)
        self._sheet.problems.append(Problem(slot, "alone", {}))
        return opened, Extraction()

    def _respond(self, found: Extraction, turn: Turn, *, replied: bool) -> CodeProposal | Progress:
        sheet, form = self._sheet, self._form
        before = dict(sheet.values)
        sheet.take(found.slots, turn)
        corrected = [name for name in before if name in form.slots and sheet.values.get(name) != before[name]]
        digression = found.intent if found.intent in turn.intents else None
        refused = found.intent in (REFUSE, "refusal") and not digression
        asked = turn.asked.name if turn.asked else None
        settled = [*form.flat(found.slots), asked if replied and not digression else None]
        self._again = [name for name in self._again if name not in settled]
        self._note_problems()
        if not (form.missing(sheet.values) or self._again or digression or refused or sheet.breach):
            sheet.finish(asked, turn)
            self._note_problems()
        if sheet.breach or refused:
            edge, message = (
                ("on_breach", sheet.breach) if sheet.breach else ("on_refusal", "the user declined to go on")
            )
            return FallingBack(kind="fallback", edge=edge, message=message, **self._progress({}))
        words = wording.Wording(self._options, self._stored(final=False) | self._own(), self._step.run.state)
        lines = [self._acknowledge(words, form.slots[name]) for name in corrected if name in sheet.values]
        preface = " ".join([*lines, *(self._explain(words, problem) for problem in sheet.problems)])
        said = Progress(say=[preface]) if preface else Progress()
        if digression:
            return Exiting(kind="exit", exit="digress", value=digression, **(said | self._progress({"asked": asked})))
        missing = form.missing(sheet.values)
        due = [each.slot.name for each in sheet.problems if each.slot.name in missing] + self._again + missing
        if not due:
            return said | self._progress({"done": True})
        slot = form.slots[due[0]]
        if replied and not preface and slot.name == asked and sheet.values == turn.values:
            preface = words.line("missed", slot)
        if style := self._options.phrasing:
            request = wording.phrasing_request(style, words.question(slot), self._step.lane.message)
            return self._request(request, {"awaits": "phrasing", "asked": slot.name, "preface": preface})
        return self._ask(slot, preface, words.question(slot))

    def _note_problems(self) -> None:
        """The body never runs straight after a value is turned down, even one that it could do without."""
        values = self._sheet.values
        missing = self._form.missing(values)
        for problem in self._sheet.problems:
            name = problem.slot.name
            told_is_enough = missing and name in values and problem.template != "ambiguous"
            if not told_is_enough and name not in missing and name not in self._again:
                self._again.append(name)

    def _acknowledge(self, words: wording.Wording, slot: Slot) -> str:
        value = self._sheet.values[slot.name]
        return words.line("replaced", slot) if slot.vaulted else words.line("changed", slot, value=value)

    def _explain(self, words: wording.Wording, problem: Problem) -> str:
        slot, values = problem.slot, self._sheet.values
        lines = [words.line(problem.template, slot, **problem.fields)]
        if values.get(slot.name) is not None and not slot.vaulted:
            lines.append(words.line("kept", slot, value=values[slot.name]))
        return " ".join(lines)

    def _ask(self, slot: Slot, preface: str, question: str) -> Requesting:
        text = f"{preface} {question}".strip()
        request = Ask(kind="ask", question=text, sensitive=slot.vaulted)
        return self._request(request, {"awaits": "reply", "asked": slot.name, "question": text})

    def _request(self, request: Ask | Generate, memo: Memo) -> Requesting:
        return Requesting(kind="request", request=request, turns=int(request["kind"] == "ask"), **self._progress(memo))

    def _own(self) -> Json:
        return {name: value for name, value in nest(self._sheet.values).items() if name in self._foreign}

    def _stored(self, *, final: bool) -> Json:
        """The run's slots with this form's values in them. Overrides take effect together, at the end."""
        values, mine = self._sheet.values, [name for name in self._form.members if name not in self._foreign]
        stale = [name for name in self._form.flat(self._step.run.slots) if name.partition(".")[0] in mine]
        stored = without(self._step.run.slots, stale)
        for name, value in values.items():
            if name.partition(".")[0] in mine or (final and name in self._sheet.owners):
                stored = _with(stored, name.split("."), value)
        return stored

    def _progress(self, memo: Memo) -> Progress:
        memo = {"begun": True, **memo, "again": self._again, "own": self._own()}
        return {
            "slots": self._stored(final=bool(memo.get("done"))),
            "missing": self._form.missing(self._sheet.values),
            "memo": cast(Memo, {name: value for name, value in memo.items() if value}),
            **self._heard,
        }


def _with(stored: Any, path: list[str], value: Any) -> Any:
    holder = stored if isinstance(stored, dict) else {}
    return {**holder, path[0]: _with(holder.get(path[0]), path[1:], value)} if path else value
