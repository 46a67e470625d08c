"""A workflow as a LangChain tool."""

from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from pydantic import Field

from stepward.errors import InvalidValue
from stepward.formats import dumps
from stepward.integrations.arguments import WRONG_ARGUMENTS, Arguments
from stepward.integrations.outcomes import Outcome
from stepward.integrations.tool import WorkflowTool
from stepward.ledger import sha256


class _Tool(BaseTool):
    mounted: Any = Field(exclude=True, repr=False)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return super().invoke(input, _with_call(input, config), **options)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await super().ainvoke(input, _with_call(input, config), **options)

    def _run(self, message: str | None = None, run_id: str | None = None, *, config: RunnableConfig) -> Outcome:
        # LangGraph runs a node again after a crash or an interrupt, under the same namespace. A call id alone would
        # not do as a key: models repeat theirs from one conversation to the next.
        where = [config.get("configurable", {}).get(name) for name in ("checkpoint_ns", "stepward_call")]
        key = sha256(dumps([*where, self.name, message, run_id])) if all(where) else None
        try:
            outcome: Outcome = self.mounted(message, run_id, idempotency_key=key)
        except InvalidValue as error:
            raise ToolException(str(error)) from None
        return outcome


def _with_call(given: Any, config: RunnableConfig | None) -> RunnableConfig:
    config = ensure_config(config)
    call = given.get("id") if isinstance(given, dict) and given.get("type") == "tool_call" else None
    return {**config, "configurable": {**config.get("configurable", {}), "stepward_call": call}}


def mount(tool: WorkflowTool) -> BaseTool:
    return _Tool(
        name=tool.name,
        description=tool.description,
        args_schema=Arguments,
        mounted=tool,
        handle_tool_error=True,
        handle_validation_error=WRONG_ARGUMENTS,
    )
