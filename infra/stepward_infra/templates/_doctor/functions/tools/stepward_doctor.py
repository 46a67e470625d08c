"""The tool of `stepward doctor`'s run."""

from stepward import Detokenise, tool


@tool(effect="read", requires_approval=True)
def stepward_doctor_count(text: Detokenise[str]) -> int:
    """Count a text's characters. This only tests the deployment, and `stepward doctor` approves it itself."""
    return len(text)
