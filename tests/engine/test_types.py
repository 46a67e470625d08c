"""mypy sees the journal's data."""

import re
import subprocess
import sys

from support.projects import REPO

SLIPS = """\
from stepward.engine.step import Step
from stepward.journal.calls import Call

def slips(step: Step, call: Call) -> None:
    step.add({"type": "voided", "call_id": call["id"]})
    step.add({"type": "voidd", "call_id": call["id"]})  # fails
    step.add({"type": "voided", "callid": call["id"]})  # fails
    step.add({"type": "voided", "call_id": call["idd"]})  # fails
    step.add({"type": "voided"})  # fails
    step.lane.calls_in("allowed")
    step.lane.calls_in("alowed")  # fails
    call["phase"] = "finished"  # fails
    print(call["phase"] == "dispached")  # fails
    step.wait("aproval", 0)  # fails
    step.lane.memo["asekd"] = "name"  # fails
"""


def test_a_misspelt_fact_field_or_phase_fails_mypy(tmp_path):
    (tmp_path / "slips.py").write_text(SLIPS)
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {REPO / 'layers'}\nfollow_imports = silent\nno_site_packages = True\n"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "slips.py"], cwd=tmp_path, capture_output=True, text=True)
    failed = {int(line) for line in re.findall(r"^slips.py:(\d+): error", done.stdout, re.MULTILINE)}
    assert failed == {number for number, line in enumerate(SLIPS.splitlines(), 1) if "# fails" in line}, done.stdout
