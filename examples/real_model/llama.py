"""Runs llama-server on loopback, with the model that `make demo-model` has put in .tools/."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools"


@contextmanager
def serving() -> Iterator[str]:
    """Gives the server's `base_url`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", TOOLS / "llama-server.log"
    command = [TOOLS / "llama/bin/llama-server", "--model", TOOLS / "smollm2-1.7b.gguf", "--ctx-size", "2048"]
    command += ["--jinja", "--chat-template-file", HERE / "smollm2-tools.jinja"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--offline"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            give_up = time.monotonic() + 300
            while not _is_ready(url):
                if server.poll() is not None or time.monotonic() > give_up:
                    raise SystemExit(f"llama-server did not start: see {log}")
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            server.kill()  # asked to stop, it would first finish a reply


def _is_ready(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"{url}/health", retries=False, timeout=5).status == 200
    return False
