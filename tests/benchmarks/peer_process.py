"""Run `compiled_peers.py` in a second interpreter that has modcma and fcmaes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

ENVIRONMENT_VARIABLE = "ESKER_PEER_PYTHON"
DEFAULT_INTERPRETERS = ["python3.14", "python3.13", "python3.12"]
SCRIPT_PATH = Path(__file__).with_name("compiled_peers.py")


def find_peer_interpreter():
    """Return the path of an interpreter that can run the peers, or None. Report it on stderr."""
    configured = os.environ.get(ENVIRONMENT_VARIABLE)
    names = [configured] if configured else DEFAULT_INTERPRETERS
    for path in filter(None, map(shutil.which, names)):
        if subprocess.run([path, SCRIPT_PATH], input=b"", capture_output=True).returncode == 0:
            print(f"The C++ peers run in {path}.", file=sys.stderr)
            return path
    print(
        f"The C++ peers are skipped: no interpreter can import modcma and fcmaes (tried "
        f"{', '.join(names)}). Install both for Python 3.12 to 3.14, and set "
        f"{ENVIRONMENT_VARIABLE} to that interpreter.",
        file=sys.stderr,
    )
    return None


@contextlib.contextmanager
def start_peer_process(interpreter):
    """Yield `call_peer(function_name, *arguments, objective=None)`, or None for no interpreter."""
    if interpreter is None:
        yield None
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([interpreter, SCRIPT_PATH], text=True, **pipes) as process:
        try:
            yield partial(_call_peer, process)
        finally:
            process.kill()


def _call_peer(process, *request, objective=None):
    print(json.dumps(request), file=process.stdin, flush=True)
    for line in process.stdout:
        reply = json.loads(line)
        if "result" in reply:
            return reply["result"]
        print(json.dumps(float(objective(reply["x"]))), file=process.stdin, flush=True)
    raise RuntimeError(f"The peer process exited with status {process.wait()} in {request[0]}.")
