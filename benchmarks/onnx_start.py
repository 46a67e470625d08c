"""What `OnnxExtractor` adds to a cold start: the motor claim's replies, in new processes on the built layers alone.

Run: .venv/bin/python benchmarks/onnx_start.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from stepward_infra.cdk.layer import build_layer
from stepward_infra.cdk.onnx_layer import build_onnx_layer, is_like_lambda
from stepward_infra.compiler.build import compile_project

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/motor_claim"
RUNS = 7
REPLIES = """
import datetime, json, re, sys, time
sys.path[:0] = sys.argv[1:]
import stepward.handlers.stage
from state_machines.motor_claim import MotorClaim
from stepward.slots import Turn
from stepward.slots.form import form_of

def note(step, start):
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    steps[step] = (time.process_time() - start) * 1000, peak / 1024

steps, options = {}, MotorClaim.intake.options
slots, intents = form_of(options.collect).slots, {"handbook": "Questions about the excess."}
note("Start, with the handler and the workflow", 0)
for step, asked, message in (
    ("A reply that code reads", "estimate", "It will cost twelve hundred pounds."),
    ("The first that needs the model", "location.town", "It was in Leeds."),
    ("The next", "location.street", "On Mill Lane."),
):
    start = time.process_time()
    assert options.extractor(Turn(message, slots[asked], slots, {}, intents, "en-GB", datetime.date.today()))
    note(step, start)
print(json.dumps(steps))
"""


def main() -> None:
    if not is_like_lambda():
        return print("Skipped: the layer is for Linux on x86_64.")
    python = f"3.{sys.version_info.minor}"
    base = build_layer(EXAMPLE, python, "x86_64")
    onnx = build_onnx_layer(compile_project(EXAMPLE).sentence_models, base, python, "x86_64")
    with tempfile.TemporaryDirectory() as folder:
        for layer in (base, onnx):
            with zipfile.ZipFile(layer.path) as archive:
                archive.extractall(folder)
        command = [sys.executable, "-I", "-S", "-B", "-c", REPLIES, EXAMPLE, f"{folder}/python"]
        runs = [json.loads(subprocess.check_output(command, env={"OPENBLAS_NUM_THREADS": "1"})) for _ in range(RUNS)]
    print("| Step | CPU ms | Peak memory, MB |\n|---|--:|--:|")
    for step in runs[0]:
        ms, memory = (statistics.median(run[step][column] for run in runs) for column in (0, 1))
        print(f"| {step} | {ms:.0f} | {memory:.0f} |")
    return print(f"\nUnzipped: the kit's layer {base.unzipped_bytes >> 20} MB, and this {onnx.unzipped_bytes >> 20}.")


if __name__ == "__main__":
    main()
