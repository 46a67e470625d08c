"""All that an outer model may pass to a mounted workflow."""

from pydantic import BaseModel, ConfigDict, Field

from stepward.integrations.tool import PARAMETERS

WRONG_ARGUMENTS = "This tool takes only message and run_id, both as text."


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    message: str | None = Field(default=None, description=PARAMETERS["message"])
    run_id: str | None = Field(default=None, description=PARAMETERS["run_id"])
