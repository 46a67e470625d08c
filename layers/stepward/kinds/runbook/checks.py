"""The kinds of check and hook. The compiler reads a runbook's with these, and the API a worker's."""

import re
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stepward.definition import nodes
from stepward.definition.graph import DAY
from stepward.definition.nodes import CheckType

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|(?<!\S)#(?![^ \n]).*|^[ \t]*#.*""", re.MULTILINE)
_PIPE = r"(?<!\|)\|(?!\|)"
_TESTED_PIPE = re.compile(
    rf"(?:^|[;&|({{]|\bthen\b|\bdo\b)[ \t]*+(?:!|if|elif)[ \t][^\n;]{{0,500}}?{_PIPE}"
    rf"|{_PIPE}[^\n;]{{0,500}}?&&\s*+(?:exit [1-9]|false\b|\{{)",
    re.MULTILINE,
)


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _literal(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    if "{state." in text:
        raise ValueError("state is never pasted into a command or a path; read the file that $STEPWARD_STATE names")
    return text


def _script(text: str) -> str:
    bare = _QUOTED.sub(lambda found: "" if found[0].lstrip().startswith("#") else "_", text.replace("\\\n", " "))
    if not bare.strip():
        raise ValueError("is only a comment, which always passes; write a command")
    if re.search(r"[ \t]#\S", bare):
        raise ValueError("the shell would drop all from the #; quote that word, or put a space after a comment's #")
    if "pipefail" not in bare and _TESTED_PIPE.search(bare):
        raise ValueError(
            "this tests a pipeline, which under pipefail is false even if its last part matches; "
            "send the output to a file and test that, or begin with `set +o pipefail`"
        )
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


Text = Annotated[str, AfterValidator(_filled)]
Verbatim = Annotated[Text, AfterValidator(_literal)]
Script = Annotated[Verbatim, AfterValidator(_script)]
Seconds = Annotated[int, Field(ge=1, le=360 * DAY)]
Limit = Annotated[float, Field(gt=0, le=DAY, description="Seconds after which the command is killed. By default, 600.")]
Folder = Annotated[Verbatim, Field(description="Relative to the folder that the worker is in.")]

_TYPES = "|".join(get_args(CheckType))
_MISTYPED = re.compile(
    rf"\b(?i:type)[\"']?\s*+[:=\uff1a][\s\"']*+(?:{_TYPES})\b"
    rf"|\A[\s{{-]*+(?:(?:type|run|path|{_TYPES})[:=\uff1a]|(?:{_TYPES})\s*+\Z)"
)


def _sentence(text: str) -> str:
    if _MISTYPED.search(text):
        raise ValueError(
            "this looks like a typed check, but is only a sentence for the worker to confirm; "
            "write a mapping, with a space after each colon, as in {type: command, run: pytest}"
        )
    return text


class Strict(BaseModel):
    # Not `use_attribute_docstrings`: it parses this file's source, on each cold start of the API.
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Check(Strict):
    type: CheckType
    blocking: bool | None = Field(
        default=None, description="Whether a failure stops the move. By default it does, except for a message."
    )
    on_failure: Literal["block", "continue"] | None = None
    reason: Text | None = Field(default=None, description="Why the check is there.")

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.blocking is False and self.on_failure == "block":
            raise ValueError("`blocking: false` contradicts `on_failure: block`; keep one")
        return self

    def data(self) -> nodes.Check:
        """The stored form: the same for every way of writing the same check."""
        data = self.model_dump(exclude_defaults=True, exclude={"blocking", "on_failure"})
        by_default = self.type != "message" or self.on_failure == "block"
        blocking = self.on_failure != "continue" and (by_default if self.blocking is None else self.blocking)
        data["blocking"] = blocking
        if "equals" in self.model_fields_set:  # which may be null
            data["equals"] = dict(self)["equals"]
        return cast(nodes.Check, data)


class ToolCheck(_Check):
    """Calls a tool of the node, through policy. It passes if the tool returns true."""

    type: Literal["tool"]
    name: Text
    args: dict[str, Any] = Field(default={}, description="`{state.x}` is filled in.")


class ManualCheck(_Check):
    """Asks an approver other than the worker."""

    type: Literal["manual"]
    prompt: Text
    approvers: int = Field(default=1, ge=1, le=100)
    group: Text | None = None
    timeout: Seconds = DAY


class CommandCheck(_Check):
    """Runs a command on the worker's machine, with `bash -e -o pipefail`. It passes on exit code 0."""

    type: Literal["command"]
    run: Script
    timeout: Limit | None = None
    cwd: Folder | None = None


class PredicateCheck(_Check):
    """Looks at a file on the worker's machine."""

    type: Literal["predicate"]
    path: Verbatim = Field(description="A file, a folder, or a pattern with *, ? or **.")
    exists: bool = True
    non_empty: bool | None = None
    json_path: Text | None = Field(default=None, description="Keys and list positions, joined by dots.")
    equals: Any = None
    one_of: list[Any] | None = Field(default=None, min_length=1)
    cwd: Folder | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.json_path is None and ("equals" in self.model_fields_set or self.one_of):
            raise ValueError("`equals` and `one_of` compare a JSON value; add the `json_path` that selects it")
        if not self.exists and (self.non_empty or self.json_path):
            raise ValueError("a file that must not exist has no content to test; remove one of the two")
        if self.exists and self.non_empty is False:
            raise ValueError("`non_empty: false` tests nothing; remove it, or compare a value with `equals`")
        if not self.exists and re.search(r"^[~\s]|\s$|\$[\w{(]|\{[^{}]*,|\\", self.path):
            raise ValueError(
                "this path would never be found, as ~, $NAME, {a,b}, \\ and outer spaces are taken literally; "
                "spell it out, or use a command"
            )
        return self


class ReviewCheck(_Check):
    """Asks the node's model for a verdict. With `run`, asks that command on the worker's machine instead."""

    type: Literal["llm_review"]
    prompt: Text
    run: Script | None = None
    accept_contains: Text | None = None
    accept_regex: Annotated[Text, AfterValidator(_pattern)] | None = None
    timeout: Limit | None = None
    cwd: Folder | None = None

    @model_validator(mode="after")
    def _has_a_command(self) -> Self:
        if self.run is None and (self.cwd or self.timeout):
            raise ValueError("`timeout` and `cwd` belong to a command; add `run`, or remove them")
        return self


class ChecklistCheck(_Check):
    """Has the worker confirm each item."""

    type: Literal["checklist"]
    items: list[Annotated[Text, AfterValidator(_sentence)]] = Field(min_length=1)
    confirmation: Literal["required", "none"] = Field(
        default="required", description='With "none", asking for the move is confirmation enough.'
    )


class MessageCheck(_Check):
    """Shows the worker a text. If it is blocking, the worker must confirm it."""

    type: Literal["message"]
    text: Text


def spelt_out(check: Any) -> Any:
    """A sentence stands for a checklist of one item."""
    return {"type": "checklist", "items": [check]} if isinstance(check, str) else check


Typed = Annotated[
    ToolCheck | ManualCheck | CommandCheck | PredicateCheck | ReviewCheck | ChecklistCheck | MessageCheck,
    Field(discriminator="type"),
]
Check = Annotated[Typed, BeforeValidator(spelt_out, json_schema_input_type=str | Typed)]
