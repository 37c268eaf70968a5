"""After `python -m gridmedian.warmup`, nothing compiles. Kernels are counted in a fresh process: this file's."""

import importlib
import io
import json
import os
import pkgutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import polars as pl
from numba.core.dispatcher import Dispatcher

import gridmedian
from gridmedian.cli.main import main
from gridmedian.warmup import warm_up_everything
from tests.deploy.tools import ROOT, run

COMMANDS = [
    "cluster rows.csv --features a,b --window 900 --step 200 --certify --scores scores.csv",
    "cluster rows.csv --geo a,b --time time --window 10m --step 1m --key key --weight weight --sort",
    "cluster rows.jsonl --features a,b,c --time time --window 30m --key key --omega 8 --scale none",
    "cluster rows.parquet --features a --no-grid --window 300 --bounds a=0:1",
    "cluster rows.parquet --features a,b,c,d,e --max-cells 40 --window 2000",
    "subspace rows.csv --features a,b,c --units 5 --half-life 1000 --step 1000",
    "hotspots rows.csv --geo a,b --time time --recent 10s --weight weight --key key --sensitivity 3",
    "hotspots rows.parquet --features a --time time --recent 10s --hotspot-cells 16",
    "tune rows.csv --features a,b -k 2",
]


def _kernels():
    names = (module.name for module in pkgutil.walk_packages(gridmedian.__path__, "gridmedian."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    return {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}


def _write_rows():
    random, numbers = np.random.default_rng(0), np.arange(3000)
    times = np.datetime_as_string(np.datetime64("2020-01-01T00:00:00") + numbers)
    columns = {name: random.normal(size=len(numbers)) for name in "abcde"}
    rows = pl.DataFrame(columns | {"time": times, "key": numbers % 2, "weight": numbers % 3 + 1})
    rows.write_csv("rows.csv")
    rows.write_ndjson("rows.jsonl")
    rows.write_parquet("rows.parquet")


def _find_what_warm_up_misses():
    warm_up_everything()
    kernels = _kernels()
    warmed = {kernel: set(kernel.signatures) for kernel in kernels}
    # One that only other kernels call is loaded as a part of them.
    inner = {name for kernel in kernels for name in kernel.py_func.__code__.co_names}
    missed = [kernel.__name__ for kernel in kernels if not warmed[kernel] and kernel.__name__ not in inner]
    _write_rows()
    with redirect_stdout(io.StringIO()):
        for command in COMMANDS:
            main(command.split())
    return missed + [f"{k.__name__}{signature}" for k in kernels for signature in set(k.signatures) - warmed[k]]


def test_warm_up_loads_every_kernel_in_every_form_that_the_commands_use(tmp_path):
    printed = run(sys.executable, Path(__file__), cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, timeout=900)
    assert json.loads(printed) == []


if __name__ == "__main__":
    print(json.dumps(_find_what_warm_up_misses()))
