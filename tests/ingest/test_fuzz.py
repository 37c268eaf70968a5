import json
import os
import subprocess
import sys
from pathlib import Path


def test_kernels_agree_with_references_and_stay_in_bounds(tmp_path):
    # Bounds checks are compiled in, so they need a process and a cache of their own.
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.ingest.fuzz", "0", "400"]
    done = subprocess.run(command, env=checked, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert min(json.loads(done.stdout).values()) > 500
