"""What compiles, and is probably not what its author meant. Like the checks, these run none of the project's code.

gates.py    what a proof about paths leaves open
cancels.py  what a cancel would not stop
data.py     a body that misreads a result or the state
rules.py    policy that would not do what it says
lambdas.py  what a Lambda would refuse, or lack
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stepward_infra.compiler.problems import Problem
from stepward_infra.compiler.project import Project
from stepward_infra.compiler.warnings import cancels, data, gates, lambdas, rules

_SILENCE = re.compile(r"#\s*stepward:\s*ignore\[(?P<codes>[\w\s,]*)\](?P<reason>[^#]*)")


def find_warnings(project: Project, imported: Iterable[Problem] = ()) -> list[Problem]:
    """`imported` are those that only importing the project has shown."""
    found = [*imported, *rules.check(project), *lambdas.handed_on_tools(project)]
    for definition in project.definitions:
        found += [*gates.check(definition), *data.check(project, definition), *lambdas.no_model(project, definition)]
        found += cancels.check(definition)
    heard = (each for warning in dict.fromkeys(found) for each in _unless_silenced(project, warning))
    return sorted(heard, key=lambda warning: (warning.file, warning.line, warning.code))


def _unless_silenced(project: Project, warning: Problem) -> Iterator[Problem]:
    """A comment silences it from the end of its line, or from a line of its own just above."""
    lines = ["", *project.sources.lines(warning.file)][max(warning.line - 1, 0) : warning.line + 1]
    comments = [line for line in lines[:-1] if line.lstrip().startswith("#")] + lines[-1:]
    matches = (match for line in comments for match in _SILENCE.finditer(line))
    reasons = [match["reason"] for match in matches if warning.code in re.findall(r"\w+", match["codes"])]
    if not reasons:
        yield warning
    elif not any(re.search(r"\w", reason) for reason in reasons):
        yield replace(warning, fix=f"{warning.fix}; to silence it, give a reason after `ignore[{warning.code}]`")
