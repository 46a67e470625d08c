"""What a model is sent for a lane's next turn."""

import re

from stepward.definition.graph import HANDOFF_PREFIX
from stepward.engine.gates import state_field
from stepward.engine.step import Step
from stepward.formats import Json, dumps
from stepward.journal import memory
from stepward.journal.history import window
from stepward.models.protocol import Message, ModelRequest, ToolCall, ToolResult, ToolSchema

STATE_FIELD = re.compile(r"\{state\.([A-Za-z_][\w.]*)\}")
_NO_PARAMETERS = {"type": "object", "properties": {}}


def build_request(step: Step) -> tuple[ModelRequest, int]:
    """The request, and how many messages of the conversation its window leaves out."""
    lane, run = step.lane, step.run
    tools: tuple[ToolSchema, ...]
    if (request := lane.pending) and request["kind"] == "generate":
        system, schema, tools = request.get("system", ""), request.get("schema"), ()
        messages, trimmed = [Message("user", request["prompt"])], 0
    else:
        system, output = fill(step.kind.instructions(step), run.state), step.manifest.outputs.get(lane.key)
        schema, tools = output["schema"] if output else None, _tools(step)
        history = list(lane.history)
        if not history or history[-1]["role"] == "assistant":  # the stage before had the last word
            history.append({"role": "user", "text": "Go on, as your instructions say.", "note": bool(history)})
        shown = window(history, step.stage.max_history)
        messages, trimmed = [_message(each) for each in shown], lane.forgotten + len(history) - len(shown)
        if messages[0].role != "user":  # a run that began without a message
            messages.insert(0, Message("user", "Begin."))
    if schema:
        system = (
            f"{system}\n\nGive your answer as JSON, and nothing else, that fits this schema: {dumps(schema)}".strip()
        )
    turn = sum(spent["responses"] for spent in run.spent.values())
    stage_turn = step.spent["responses"]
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


def _message(message: memory.Message) -> Message:
    calls = tuple(ToolCall(call["name"], call["args"], call["id"]) for call in message.get("calls", ()))
    results = tuple(ToolResult(**result) for result in message.get("results", ()))
    return Message(message["role"], message.get("text", ""), calls, results, message.get("extra"))
