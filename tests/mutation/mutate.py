"""`make mutate`: change the deciding code in every small way, and see that the engine's tests notice each change.

mutmut wants a `src/` layout, so it works on a copy, in `.tools/mutate`, where it also keeps its results for functions
that have not changed. Arguments name the mutants to try again.

A mutant that survives must be in `equivalent.toml`, with the
reason why no test could tell it from the original.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parents[1]
WORK = REPO / ".tools/mutate"
COPIED = {
    "layers/stepward": "src/stepward",
    "infra/stepward_infra": "tests/stepward_infra",  # or an edit to it meanwhile could fail tests, and pass for a catch
    "tests/engine": "tests/engine",
    "tests/support": "tests/support",
}
#: They are slow, or do not run the engine.
LEFT_OUT = shutil.ignore_patterns("__pycache__", "test_interleavings.py", "test_types.py", "test_kinds.py", "templates")
#: pytest's exit codes for a failed test and for an internal error, and the signals that end an endless loop.
CAUGHT = {1, 3, -24, 24, 36, 152, 255}


def run(patterns):
    for source, copy in COPIED.items():
        shutil.rmtree(WORK / copy, ignore_errors=True)
        shutil.copytree(REPO / source, WORK / copy, ignore=LEFT_OUT)
    shutil.copy(HERE / "mutmut.toml", WORK / "pyproject.toml")
    subprocess.run([sys.executable, "-m", "mutmut", "run", *patterns], cwd=WORK, check=True)


def change(name):
    """The function, and the mutant's lines that differ. Unlike its number, this outlasts edits elsewhere."""
    from mutmut.mutation.diff_apply import get_diff_for_mutant

    lines = get_diff_for_mutant(name).splitlines()[2:]
    added = [line[1:].strip() for line in lines if line.startswith("+")]
    removed = [f"without {line[1:].strip()}" for line in lines if line.startswith("-")]
    function = name.rpartition(".")[2].partition("__mutmut")[0].removeprefix("x_").rpartition("ǁ")[2]
    return f"{function}: {' '.join(added or removed)}"


def main():
    run(sys.argv[1:])
    os.chdir(WORK)
    metas = (json.loads(file.read_text()) for file in WORK.glob("mutants/src/**/*.meta"))
    codes = {name: code for meta in metas for name, code in meta["exit_code_by_key"].items()}
    survivors = {name: change(name) for name, code in codes.items() if code not in CAUGHT}
    listed = tomllib.loads((HERE / "equivalent.toml").read_text())["equivalent"]
    equivalent = {mutant for group in listed for mutant in group["mutants"]}
    unexplained = {name: text for name, text in survivors.items() if text not in equivalent}
    for name, text in unexplained.items():
        print(name, text)
    caught, explained = len(codes) - len(survivors), len(survivors) - len(unexplained)
    print(f"{len(codes)} mutants: {caught} caught, {explained} equivalent, {len(unexplained)} unexplained")
    return bool(unexplained) or not codes


if __name__ == "__main__":
    sys.exit(main())
