"""The bodies of requests. Types are strict and unknown fields are refused, so that a slip never decides anything."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from stepward import limits
from stepward.api.business_keys import normalised
from stepward.journal.calls import Ballot
from stepward.media import MEDIA_TYPES


def _message(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    if len(text.encode(errors="surrogatepass")) > limits.MESSAGE_BYTES:
        raise ValueError(f"may be {limits.MESSAGE_BYTES} bytes at most")
    return text


def _object_key(key: str) -> str:
    if len(key.encode()) > 1024 or {".", ".."} & set(key.split("/")):
        raise ValueError("may be 1024 bytes at most, with no . or .. between its slashes")
    return key


Text = Annotated[str, AfterValidator(_message)]
Comment = Annotated[str, Field(max_length=4000)]
Names = Annotated[list[str], Field(max_length=1000)]
BusinessKey = Annotated[str, AfterValidator(normalised)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)  # or a cold start builds them all


class NewFile(Body):
    name: Annotated[str, Field(min_length=1, max_length=limits.FILE_NAME_CHARS)]
    media_type: Annotated[str, Field(max_length=100, description=f"One of {', '.join(MEDIA_TYPES)}.")]
    size: Annotated[int, Field(ge=1, description="In bytes. S3 refuses an upload that is larger.")]


class FileRef(Body):
    """An upload of the caller's own, or an object in a bucket that the deployment takes files from."""

    file_id: Annotated[str, Field(pattern=r"^f[0-9a-f]{32}$")] | None = None
    bucket: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$")] | None = None
    key: Annotated[str, Field(min_length=1), AfterValidator(_object_key)] | None = None

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if (bool(self.bucket), bool(self.key)) != (not self.file_id,) * 2:
            raise ValueError("give either file_id, or bucket and key")
        return self


FileRefs = Annotated[list[FileRef], Field(max_length=limits.FILES_IN_MESSAGE)]


class Start(Body):
    workflow: str
    message: Text | None = Field(default=None, description="An agent that comes first needs this, or `files`.")
    context: dict[str, Any] | None = Field(default=None, description="The first state. Needs the right `context`.")
    breakpoints: Names = Field(default=[], description="Stages to pause before. Needs the right `operator`.")
    key: BusinessKey | None = Field(default=None, description="A workflow has one run for each. Needs `context`.")
    files: FileRefs = []


class Message(Body):
    message: Text | None = Field(default=None, description="Required unless there are `files`.")
    files: FileRefs = []
    answering: int | None = Field(default=None, ge=0, description="Refuse it if the question is newer than this `seq`.")
    confirmation_id: str | None = Field(default=None, description="Refuse it unless this confirmation is the open one.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.message is None and not self.files:
            raise ValueError("needs a message, or files")
        return self


class CallbackDecision(Body):
    decision: Ballot
    comment: Comment | None = None


class Decision(CallbackDecision):
    args: dict[str, Any] | None = Field(default=None, description="Changes to the approval's `editable` arguments.")
    ask_rules: bool = Field(default=False, description="Refuse changes that the rules reject, and keep the approval.")


class Resolve(Body):
    call_id: str
    happened: bool
    data: Any = Field(default=None, description="The result that the model or the stage is given.")


class Cancel(Body):
    reason: Comment = ""


class Pause(Body):
    before: Names | None = Field(default=None, description="Replaces the run's breakpoints, instead of pausing it now.")


class Resume(Body):
    migrate: bool = Field(default=False, description="Begin the current stage again under the deployed definition.")
    acknowledge: Names = Field(default=[], description="Ids of calls that happened, and that this may repeat.")


class StateEdit(Body):
    state: dict[str, Any] = Field(default={}, description="Fields to set. Others are kept.")
    clear: Names = Field(default=[], description="Fields to remove.")


class Fork(Resume, StateEdit):
    seq: int = Field(ge=0, description="The last record that the fork inherits.")


class Goto(Body):
    stage: str
    force: bool = Field(default=False, description="In a runbook: an operator's goto, which runs no check.")
    note: Annotated[str, Field(max_length=32_000)] = Field(default="", description="For reviewers and approvers.")
    confirm: bool = Field(default=False, description="The worker confirms the move's checklists in advance.")
    at: str | None = Field(default=None, description="Refuse the move unless the run is at this stage.")
    acknowledge: Names = Field(default=[], description="Ids of this visit's calls that an operator's goto may repeat.")


class Free(Body):
    reason: Annotated[Text, Field(max_length=4000)]


class Delete(Body):
    reason: Annotated[Text, Field(max_length=4000, description="Kept for ever, so name nobody in it.")]


class Reveal(Body):
    tokens: Annotated[Names, Field(min_length=1)]
    reason: Comment = ""
