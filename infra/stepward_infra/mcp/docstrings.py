"""A server's descriptions as a docstring: text to Python, all visible to a reviewer, and whole for the model."""

import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress

import docstring_parser
from docstring_parser.google import DEFAULT_SECTIONS

#: With its indent and its quotes, a line fits the narrowest width that is usual.
_WIDTH = 78
#: A line that would begin a section, in any style. The compiler keeps sections from the model.
_MARKUP = re.compile(rf"[:@]|\.\.|[-=]+$|(?:{'|'.join(each.title for each in DEFAULT_SECTIONS)}):$")


def docstring(description: str, parameters: Mapping[str, str]) -> str:
    """As source, not yet indented. `parameters` has each one's description, which may be empty."""
    description, parameters = _without_args(inspect.cleandoc(description).strip(), parameters)
    lines = [piece for line in description.split("\n") for piece in _wrapped(line)]
    entries = [f"{name}: {_escaped(text)}" for name, text in parameters.items() if text]
    if entries:
        lines += ["", "Args:", *(line for each in entries for line in _fill(each, " " * 4, " " * 8))]
    text = "\n".join(lines)
    return f'"""{text}\n"""' if len(lines) > 1 or text.endswith('"') else f'"""{text}"""'


def _without_args(description: str, parameters: Mapping[str, str]) -> tuple[str, Mapping[str, str]]:
    """Servers in Python often describe their parameters only in a docstring's own section."""
    with suppress(docstring_parser.ParseError, IndexError, ValueError):
        parsed = docstring_parser.parse(f"\n{description}", docstring_parser.DocstringStyle.GOOGLE)
        found = {each.arg_name: " ".join((each.description or "").split()) for each in parsed.params}
        kept = (parsed.description or "").strip()
        rebuilt = " ".join([kept, "Args:", *(f"{name}: {text}" for name, text in found.items())])
        if kept and rebuilt.split() == description.split() and all(parameters.get(name) == "" for name in found):
            return kept, {**parameters, **found}
    return description, parameters


def _wrapped(line: str) -> Iterator[str]:
    indent = " " * min(len(line) - len(line.lstrip()), 16)
    for piece in _fill(_escaped(" ".join(line.split())), indent, indent) or [""]:
        yield f"> {piece.strip()}" if _MARKUP.match(piece.strip()) else piece


def _fill(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def _escaped(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
