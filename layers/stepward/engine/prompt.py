"""What a model is sent for a lane's next turn."""

import re
from collections.abc import Callable, Sequence

from stepward import limits
from stepward.definition.graph import HANDOFF_PREFIX
from stepward.engine.gates import state_field
from stepward.engine.step import Step
from stepward.errors import ModelError
from stepward.formats import Json, dumps
from stepward.journal import memory
from stepward.journal.history import window
from stepward.models.protocol import Attachment, Message, ModelRequest, ToolCall, ToolResult, ToolSchema

STATE_FIELD = re.compile(r"\{state\.([A-Za-z_][\w.]*)\}")
_NO_PARAMETERS = {"type": "object", "properties": {}}
#: What one request shows at most. Converse takes no more PDFs, and any one message's files fit.
_PDFS = limits.FILES_IN_MESSAGE
_FILE_BYTES = limits.FILES_IN_MESSAGE * limits.FILE_BYTES

Read = Callable[[memory.File], bytes]


def build_request(step: Step, read: Read) -> tuple[ModelRequest, int]:
    """The request, and how many messages of the conversation its window leaves out."""
    lane, run = step.lane, step.run
    tools: tuple[ToolSchema, ...]
    if (request := lane.pending) and request["kind"] == "generate":
        system, schema, tools = request.get("system", ""), request.get("schema"), ()
        if not _fit(files := request.get("files", [])):
            raise ModelError(f"generate may be given {_PDFS} PDFs, and {_FILE_BYTES} bytes of files, at most")
        messages, trimmed = _messages([{"role": "user", "text": request["prompt"], "files": files}], read), 0
    else:
        system, output = fill(step.kind.instructions(step), run.state), step.manifest.outputs.get(lane.key)
        schema, tools = output["schema"] if output else None, _tools(step)
        history = list(lane.history)
        if not history or history[-1]["role"] == "assistant":  # the stage before had the last word
            history.append({"role": "user", "text": "Go on, as your instructions say.", "note": bool(history)})
        shown = window(history, step.stage.max_history)
        messages, trimmed = _messages(shown, read), lane.forgotten + len(history) - len(shown)
        if messages[0].role != "user":  # a run that began without a message
            messages.insert(0, Message("user", "Begin."))
    if schema:
        system = (
            f"{system}\n\nGive your answer as JSON, and nothing else, that fits this schema: {dumps(schema)}".strip()
        )
    turn = sum(spent["responses"] for spent in run.spent.values())
    stage_turn = step.spent["responses"] if lane.item is None else lane.turns
    return ModelRequest(system, tuple(messages), tools, schema, run.run_id, lane.key, turn, stage_turn), trimmed


def fill(template: str, state: Json) -> str:
    """Replace each `{state.x}`. Other braces stay, and what is filled in is not read again."""

    def value(match: re.Match[str]) -> str:
        try:
            found = state_field(state, match[1])
        except KeyError:
            return "(not set)"
        return found if isinstance(found, str) else dumps(found)

    return STATE_FIELD.sub(value, template)


def _tools(step: Step) -> tuple[ToolSchema, ...]:
    specs = ((name, step.manifest.tools[name]) for name in step.stage.tools)
    tools = [ToolSchema(name, spec["description"], spec["parameters"]) for name, spec in specs]
    for target in step.stage.targets("handoff"):
        description = f"Hand the conversation over to {target}. {step.graph.stage(target).description}".strip()
        tools.append(ToolSchema(HANDOFF_PREFIX + target, description, _NO_PARAMETERS))
    return (*tools, *step.kind.exits(step))


def _fit(files: Sequence[memory.File]) -> bool:
    pdfs = sum(file["media_type"] == "application/pdf" for file in files)
    return pdfs <= _PDFS and sum(file["size"] for file in files) <= _FILE_BYTES


def _messages(history: Sequence[memory.Message], read: Read) -> list[Message]:
    """The newest messages keep their files, for as long as those fit. The model is told of the rest."""
    messages, since = [], list[memory.File]()
    for message in reversed(history):
        text, files = message.get("text", ""), message.get("files", [])
        attached: tuple[Attachment, ...] = ()
        if files:
            since += files
            if _fit(since):
                attached = tuple(Attachment(f["name"], f["media_type"], f["sha256"], read(f)) for f in files)
            names = ", ".join(dumps(file["name"]) for file in files)
            text = f"{text}\n\n[{'Attached' if attached else 'Attached, but no longer shown'}: {names}]".lstrip()
        calls = tuple(ToolCall(call["name"], call["args"], call["id"]) for call in message.get("calls", ()))
        results = tuple(ToolResult(**result) for result in message.get("results", ()))
        messages.append(Message(message["role"], text, calls, results, message.get("extra"), attached))
    return messages[::-1]
