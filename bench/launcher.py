"""Run Python in a subprocess, and print its run time, peak memory and error message as JSON.

A process inherits its parent's peak memory, so this module imports only the standard library.
"""

import json
import resource
import subprocess
import sys
from time import perf_counter

MEMORY_LIMIT_BYTES, TIMEOUT_SECONDS = 2 * 2**30, 60


def run_python(arguments: list[str], limit_resources: bool) -> dict[str, float | str | None]:
    """Run ``python *arguments``, with ``limit_resources`` under a memory limit and a timeout."""
    if limit_resources:
        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE):
            resource.setrlimit(limit, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    start_time = perf_counter()
    try:
        process = subprocess.run(
            [sys.executable, *arguments],
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS if limit_resources else None,
        )
        last_line = process.stderr.strip().rpartition("\n")[2]
        error = (last_line or f"exit status {process.returncode}") if process.returncode else None
    except subprocess.TimeoutExpired:
        error = f"timed out after {TIMEOUT_SECONDS} s"
    memory = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {"seconds": perf_counter() - start_time, "memory": memory, "error": error}


if __name__ == "__main__":
    print(json.dumps(run_python(**json.load(sys.stdin))))
