"""From a tree to the entries of a result, in the input's units and of bounded size."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.subspace.identity import Identities
from gridmedian.subspace.lattice import Lattice
from gridmedian.subspace.regions import Regions, find_regions
from gridmedian.subspace.result import EmergingCluster, SubspaceCluster
from gridmedian.subspace.tree import Tree

# For the clusters, and again for the emerging ones.
MAX_ENTRIES = 500
MAX_BYTES = 250_000
# The most that JSON, the longer encoding, spends besides features' names.
_ENTRY_BYTES = 290
_FEATURE_BYTES = 120


class Report(NamedTuple):
    clusters: tuple[SubspaceCluster, ...]
    emerging: tuple[EmergingCluster, ...]
    clusters_omitted: int
    emerging_omitted: int
    identities: Identities


def report(tree: Tree, lattice: Lattice, names: tuple[str, ...], earlier: Identities, rows: int) -> Report:
    dense, rising = find_regions(tree, len(names), MAX_ENTRIES)
    feature_bytes = np.array([3 * len(json.dumps(name)) + _FEATURE_BYTES for name in names])
    dense_boxes, rising_boxes = (_boxes(regions, lattice, feature_bytes) for regions in (dense, rising))
    count = len(dense_boxes)
    identities = earlier.passed_to(np.concatenate([dense_boxes, rising_boxes]), count, rows, tree.parameters.horizon)
    clusters = _entries(dense, dense_boxes, identities.ids[:count], lattice, names)
    emerging = _entries(rising, rising_boxes, identities.ids[count:], lattice, names)
    return Report(
        tuple(SubspaceCluster(**entry) for entry in clusters),
        tuple(
            EmergingCluster(**entry, expected_in=math.ceil(arrival))
            for entry, arrival in zip(emerging, rising.arrival, strict=False)
        ),
        dense.found - count,
        rising.found - len(rising_boxes),
        identities,
    )


def _boxes(regions: Regions, lattice: Lattice, feature_bytes: Ints) -> Floats:
    """Of as many regions as fit in a result."""
    fits = np.cumsum(_ENTRY_BYTES + ~np.isnan(regions.low) @ feature_bytes) <= MAX_BYTES
    return lattice.value(np.stack([regions.low[fits], regions.high[fits]], axis=1))


def _entries(
    regions: Regions, boxes: Floats, ids: Ints, lattice: Lattice, names: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    means, deviations = lattice.value(regions.mean).tolist(), (regions.deviation * lattice.widths).tolist()
    for index, (low, high) in enumerate(boxes.tolist()):
        subspace = [feature for feature, end in enumerate(low) if not math.isnan(end)]
        yield {
            "id": int(ids[index]),
            "ranges": {names[feature]: (low[feature], high[feature]) for feature in subspace},
            "support": float(regions.support[index]),
            "velocity": float(regions.velocity[index]),
            "lift": float(regions.lift[index]),
            "units": int(regions.units[index]),
            "mean": {names[feature]: means[index][feature] for feature in subspace},
            "deviation": {names[feature]: deviations[index][feature] for feature in subspace},
        }
