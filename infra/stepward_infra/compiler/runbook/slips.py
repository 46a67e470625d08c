"""Finds what is valid YAML and a valid runbook, but has lost a gate, or part of one, to a slip in typing."""

import re
from collections.abc import Iterator

from stepward_infra.compiler.runbook.keys import Node
from stepward_infra.documents import Document, Scalar, Where

#: The line, what is wrong, and the fix.
Slip = tuple[int, str, str]

_OWN_WORDS = [key for key in Node.model_fields if "_" in key]
_OWN_WORDS += ["max_attempts", "on_failure", "accept_contains", "accept_regex", "json_path", "non_empty", "one_of"]
_TYPES = "tool|manual|command|predicate|llm_review|checklist|message"
# A key that is also an English word counts only with a value that it could have.
_KEY_LINE = re.compile(
    rf"""[\s-]*(?:\{{\s*)?(?=(\w+))(?:
        (?:{"|".join(_OWN_WORDS)}|condition|hook)\s*:
        | type:\s*["']?(?:{_TYPES})\b
        | (?:tools|requires|budget|edges|proofs):\s*(?:[\[{{]|$)
        | (?:timeout|approvers|blocking|ending|worker|group|requires):\s*[\w.-]+\s*(?:\#.*)?$
    )""",
    re.VERBOSE,
)
_EXACT = ("run", "path", "cwd", "json_path", "equals", "accept_contains", "accept_regex")


def slips(document: Document) -> Iterator[Slip]:
    for where, scalar in document.scalars.items():
        if not {"args", "multi_agent"} & set(where[2:]):  # these hold the author's own data
            yield from _swallowed_key(where, scalar) or _cut_short(where, scalar, document.line(where))


def _swallowed_key(where: Where, scalar: Scalar) -> list[Slip]:
    if where[-1] == "run" and "<<" in scalar.source:  # a here-document may hold any text
        return []
    fenced = False
    for number, line in enumerate(scalar.source.split("\n")[1:], scalar.line + 1):
        fenced ^= line.lstrip().startswith("```")
        if not fenced and (key := _KEY_LINE.match(line)):
            message = f"`{key[1]}` is indented so far that it is part of the text above it"
            return [(number, message, "indent it less, or put it in backticks if it is meant as text")]
    return []


def _cut_short(where: Where, scalar: Scalar, line: int) -> Iterator[Slip]:
    key, is_node = where[-1], where[0] == "nodes" and len(where) == 2
    if not scalar.source and not is_node and key not in ("edges", "name", "prompt", "pre_request"):
        yield line, f"`{key}` has no value", "give it one, in quotes if it begins with #, or remove the key"
    elif is_node:
        return
    elif key == "run" and scalar.style not in ("|", ">") and re.search(r"(?<!\\)\n", scalar.source):
        yield line, "YAML joins the lines of this command into one", "write `run: |` to keep them, or `run: >` to join"
    elif key in _EXACT and re.match(r"#(\S|.*(&&|\|))", scalar.comment):
        message = f"YAML drops {scalar.comment[:40]!r} from `{key}`, as a comment"
        yield line, message, "quote the whole value, or move the comment to a line of its own"
