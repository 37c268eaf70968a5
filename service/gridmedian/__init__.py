"""Where a stream's clusters are right now, with a proof of how good the answer is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridmedian.egress.frames import to_frame
    from gridmedian.errors import GridmedianError
    from gridmedian.hotspots.result import Hotspot
    from gridmedian.kmedian.result import Result
    from gridmedian.kmedian.solver import Solver
    from gridmedian.library.hotspots import HotspotMonitor
    from gridmedian.library.kmedian import StreamingKMedian
    from gridmedian.library.subspace import SubspaceMonitor

__all__ = [
    "GridmedianError",
    "Hotspot",
    "HotspotMonitor",
    "Result",
    "Solver",
    "StreamingKMedian",
    "SubspaceMonitor",
    "to_frame",
]

# Imported on first use, so that the command line starts without numba.
_MODULES = {
    "GridmedianError": "errors",
    "Hotspot": "hotspots.result",
    "HotspotMonitor": "library.hotspots",
    "Result": "kmedian.result",
    "Solver": "kmedian.solver",
    "StreamingKMedian": "library.kmedian",
    "SubspaceMonitor": "library.subspace",
    "to_frame": "egress.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gridmedian' has no attribute {name!r}")
    return getattr(import_module(f"gridmedian.{_MODULES[name]}"), name)
