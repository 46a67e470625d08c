"""A workflow as one tool of an agent in another framework. Each framework is imported only when it is asked for."""

from stepward.integrations.outcomes import Aborted, Complete, Outcome, Yield
from stepward.integrations.tool import WorkflowTool, as_tool, mcp_server

__all__ = ["Aborted", "Complete", "Outcome", "WorkflowTool", "Yield", "as_tool", "mcp_server"]
