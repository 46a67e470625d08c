"""Every exception that the kit raises on purpose. The class decides what happens next."""


class StepwardError(Exception):
    """The base of them all."""


class DefinitionError(StepwardError):
    """A tool, rule, model or workflow is written wrongly. The message says how to fix it."""


class ToolError(StepwardError):
    """Raised by a tool to say "this did not happen". The model, or the stage body, is told the message."""


class UnstoredResult(StepwardError):
    """Raised in a stage body: the call happened, but its result could not be stored. It is not a `ToolError`."""


class Breach(StepwardError):
    """Raised by a slot validator to stop the conversation: the run takes the stage's `on_breach`."""


class InvalidValue(StepwardError):
    """Arguments or an answer do not fit their type. The message names each field and never quotes a value."""


class ModelError(StepwardError):
    """A model call failed, and would fail again. The message names the model and the fix."""


class FormatError(StepwardError):
    """Stored data is damaged, or is in a format newer than this release."""


class Refusal(StepwardError):
    """A request that the API turns down, leaving the run unchanged."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        #: Further members of its problem document.
        self.more: dict[str, object] = {}


class _Fixed(Refusal):
    """Its class says what is wrong, so that the code which refuses needs to know nothing of HTTP."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(self.status, code, detail)


class Forbidden(_Fixed):
    """It is not this caller's to ask."""

    status = 403


class NotFound(_Fixed):
    """It names something that does not exist, or that the caller may not see."""

    status = 404


class Conflict(_Fixed):
    """The run is not where it would have to be."""

    status = 409


class BadInput(_Fixed):
    """It would be wrong wherever the run stood."""

    status = 422


class Transient(StepwardError):
    """A fault that the state machine retries. It matches on the subclasses' names, so those are API."""


class ModelUnavailable(Transient):
    """The model is throttled, overloaded or out of reach. If it stays so, the message becomes the run's error.

    `retry_after` is for throttling: the seconds that the provider asked for, or 0 if it named none.
    """

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class ToolInterrupted(Transient):
    """A tool that is safe to repeat raised an unexpected exception."""


class StepInterrupted(Transient):
    """A handler could not finish its step, usually because an AWS call failed."""
