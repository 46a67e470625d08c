"""`as_tool`: the two things that an outer agent may do to a workflow, which are to start it and to talk to it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from stepward.client import ApiError, Client
from stepward.errors import DefinitionError, InvalidValue
from stepward.integrations.outcomes import Outcome, Yield, outcome_of

PARAMETERS = {
    "message": "The user's words, unchanged. Leave it out to see whether a run has moved on.",
    "run_id": "From this tool's last answer, to go on with that conversation. Leave it out to start a new one.",
}
_USE = (
    'If the outcome is "yield", pass its message on to the user, then call this tool again with their reply and the '
    'same run_id. "complete" and "aborted" are final.'
)

Context = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None


@dataclass(frozen=True)
class WorkflowTool:
    """Made by `as_tool`. Call it, or mount what `langchain()` or `semantic_kernel()` returns."""

    client: Client
    workflow: str
    name: str
    description: str
    context: Context
    timeout: float
    confirms: bool = False

    def __call__(
        self, message: str | None = None, run_id: str | None = None, *, idempotency_key: str | None = None
    ) -> Outcome:
        """Start a run, or reply to one, and wait until it pauses or ends.

        Raises:
            InvalidValue: The message or the run id is wrong. The outer model can put that right.
            ApiError: Anything else, such as missing rights or an API that cannot be reached.
        """
        message, delivered = message if message and message.strip() else None, True
        if not run_id and not message:
            raise InvalidValue("give a message to start a conversation, or a run_id to go on with one")
        try:
            if not run_id:
                context = self.context() if callable(self.context) else self.context
                run = self.client.start(self.workflow, message, context=context, idempotency_key=idempotency_key)
                run_id = str(run["run_id"])
            else:
                self._require_ours(run_id)
                delivered = message is None or self._send(run_id, message, idempotency_key)
        except ApiError as error:
            if error.status in (413, 422) and error.detail.startswith("message"):
                raise InvalidValue(error.detail) from None
            raise
        try:
            run = self.client.wait(run_id, self.timeout)
        except ApiError:
            if message is None:
                raise
            return Yield(run_id, "", "running", (), {}, delivered)  # an error would invite the same message again
        return outcome_of(run, delivered=delivered, confirms=self.confirms)

    def _require_ours(self, run_id: str) -> None:
        try:
            if re.fullmatch(r"\w{1,64}", run_id) and self.client.get(run_id)["workflow"] == self.workflow:
                return
        except ApiError as error:
            if error.status != 404:
                raise
        raise InvalidValue(f"{self.name} has no such run: use the run_id that it gave you, or leave it out")

    def _send(self, run_id: str, message: str, key: str | None) -> bool:
        try:
            self.client.send(run_id, message, idempotency_key=key, relayed=not self.confirms)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def langchain(self) -> Any:
        """A `BaseTool`, for LangChain and LangGraph. Its `ToolMessage` has the outcome as JSON."""
        return _adapter("langchain", "langchain_core", "langchain").mount(self)

    def semantic_kernel(self) -> Any:
        """A function for `kernel.add_function`. Its result's `value` is the outcome."""
        return _adapter("semantic_kernel", "semantic_kernel", "semantic-kernel").mount(self)


def as_tool(
    api: Client | str,
    workflow: str,
    *,
    description: str = "",
    name: str | None = None,
    context: Context = None,
    timeout: float = 60,
    confirms: bool = False,
) -> WorkflowTool:
    """Make a deployed or local workflow a tool. The outer model chooses only `message` and `run_id`.

    Args:
        api: A `Client`, or the API's address.
        description: Tells the outer model when to use the tool.
        context: The first state of each run, or a function that gives it. Only your code sets this.
        timeout: Seconds to wait for the run to pause or end, before answering that it is still running.
        confirms: Let the outer agent answer a `Decision.confirm`. It can then say yes without asking anyone.

    Example:
        claims = as_tool(Client(url, on_behalf_of=user), "motor_claim", description="Report a car accident.")
        graph.add_node("tools", ToolNode([claims.langchain()]))
    """
    if not isinstance(api, Client | str):
        raise DefinitionError("as_tool takes a Client or the API's address, then the workflow's name")
    name = name or workflow
    if not isinstance(workflow, str) or not re.fullmatch(r"[A-Za-z0-9_]{1,64}", name):
        raise DefinitionError("as_tool: the workflow, and the tool, are named with up to 64 letters, digits and _")
    client = Client(api) if isinstance(api, str) else api
    return WorkflowTool(
        client, workflow, name, f"{description or f'Run {workflow}.'} {_USE}", context, timeout, confirms is True
    )


def mcp_server(tools: Iterable[WorkflowTool]) -> Any:
    """The official SDK's `Server`, offering these. `stepward mcp serve` runs one.

    Example:
        app = mcp_server([as_tool(client, "motor_claim")]).streamable_http_app()
    """
    return _adapter("mcp", "mcp", "mcp").mount(list(tools))


def _adapter(module: str, needs: str, extra: str) -> Any:
    try:
        return import_module(f"stepward.integrations.{module}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != needs:
            raise
        raise DefinitionError(f"{needs} is not installed: pip install 'stepward[{extra}]'") from None
