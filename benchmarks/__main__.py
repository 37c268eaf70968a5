"""Every benchmark, each in a process of its own: `python -m benchmarks [NAME...]`."""

import subprocess
import sys

NAMES = [
    "quality",
    "guarantee",
    "answers",
    "library",
    "sweep",
    "jobs",
    "memory",
    "commands",
    "decode",
    "subspace",
    "hotspots",
    "paper",
    "throughput",
    "serving",
    "durability",
    "fleets",
    "limits",
    "chaos",
    "merging",
    "soak",
]

if unknown := set(sys.argv[1:]).difference(NAMES):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. There are: {', '.join(NAMES)}")
failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
