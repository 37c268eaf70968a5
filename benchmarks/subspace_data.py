"""The subspace engine on published data sets: against CLIQUE, against their ground truth, and on real data."""

import numpy as np

from benchmarks import subspace_proofs as proofs
from benchmarks.common import matrix, print_table, read
from gridmedian.subspace.model import SubspaceModel
from gridmedian.subspace.settings import SubspaceParameters

# The features of each generating cluster, by its label.
ELKI = {
    "elki_simple": {"S'[3]": [2], "S[2] S[3] S[2,3]": [1, 2]},
    "elki_overlapping_3_4d": {"Cluster1": [0, 1], "Cluster2": [2, 3], "Cluster3": [1, 2]},
    "elki_overlapping_4_5d": {
        "Cluster1": [0, 1, 3, 4],
        "Cluster2": [0, 2, 3],
        "Cluster3": [1, 2],
        "Cluster4": [1, 4],
    },
}
OPENSUBSPACE = [f"opensubspace_{name}" for name in ("d05", "d10", "d20", "d50", "n30", "n70", "s5500")]
FLIGHT_FEATURES = ["dest_lat", "dest_lon", "dep_delay", "arr_delay", "air_time", "distance"]
# Beyond this many features in one cluster, exact CLIQUE has too many projections to list.
CLIQUE_DIMENSIONS = 16


def solve(frame, step=10**9, **parameters):
    model = SubspaceModel(SubspaceParameters(**parameters), tuple(frame.columns), step, {})
    results = model.update(matrix(frame))
    return model, model.so_far() or results[-1]


def labelled(name):
    """The features, and each true cluster's rows and features."""
    frame = read(f"subspace/{name}")
    if name in ELKI:
        labels = frame["label"].to_numpy()
        truth = [(set(np.flatnonzero(labels == label)), set(dims)) for label, dims in ELKI[name].items()]
    else:
        table = read("subspace/opensubspace_truth").filter(set=name.removeprefix("opensubspace_"))
        truth = [tuple(set(map(int, t.split())) for t in row) for row in table.select("rows", "dims").rows()]
    return frame.drop("label"), truth


def truth_scores(frame, truth, result):
    """F1 over (row, feature) pairs: of each true cluster's best match, and of each found cluster's."""
    scores = np.zeros((len(truth), max(1, len(result.clusters))))
    for column, cluster in enumerate(result.clusters):
        low, high = np.array(list(cluster.ranges.values())).T
        values = matrix(frame.select(list(cluster.ranges)))
        rows = set(np.flatnonzero(((values >= low) & (values <= high)).all(axis=1)))
        features = {frame.columns.index(name) for name in cluster.ranges}
        for row, (true_rows, true_features) in enumerate(truth):
            shared = len(rows & true_rows) * len(features & true_features)
            sizes = len(rows) * len(features) + len(true_rows) * len(true_features)
            scores[row, column] = 2 * shared / sizes
    return scores.max(axis=1).mean(), scores.max(axis=0).mean()


def labelled_row(name, units=10):
    """The threshold is half the smallest true cluster's share."""
    frame, truth = labelled(name)
    min_support = round(min(len(rows) for rows, _ in truth) / len(frame) / 2, 3)
    least = min(2, *(len(features) for _, features in truth))
    model, result = solve(frame, units=units, min_support=min_support, min_dimensions=least, min_lift=0)
    lifted = solve(frame, units=units, min_support=min_support, min_dimensions=least)[1]
    feasible = max(len(features) for _, features in truth) <= CLIQUE_DIMENSIONS
    agreement = proofs.agreement(model, matrix(frame)) if feasible else {}
    of_true, of_found = truth_scores(frame, truth, result)
    return {
        "set": name,
        "rows": len(frame),
        "features": frame.width,
        "min_support": min_support,
        "budget reached": result.budget_reached,
        "precision": agreement.get("precision", "-"),
        "recall": agreement.get("recall", "-"),
        "true clusters": len(truth),
        "found": len(result.clusters) + result.clusters_omitted,
        "F1 of true": of_true,
        "F1 of found": of_found,
        "with the default lift": f"{len(lifted.clusters)}: {np.round(truth_scores(frame, truth, lifted), 2)}",
    }


def describe(entry):
    ranges = ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, (low, high) in entry.ranges.items())
    return {"support": entry.support, "lift": entry.lift, "units": entry.units, "ranges": ranges}


def real_set(name):
    return read("household_power").drop("time") if name == "power" else read("nyc_flights_2013").select(FLIGHT_FEATURES)


def real_data():
    surprises, agreements = [], []
    for name in ("power", "flights"):
        frame = real_set(name)
        for half_life in (None, proofs.HALF_LIFE):
            case, points = {"set": name, "half-life": half_life}, matrix(frame)
            surprises.append(case | proofs.surprises(points, half_life))
            model, result = solve(frame, 10_000, half_life=half_life, min_lift=0)
            case["clusters"] = len(result.clusters)
            agreements.append(case | {"CLIQUE on": "the same weights"} | proofs.agreement(model, points))
            if half_life:
                window = proofs.agreement(model, points[-2 * half_life :], decays=False)
                agreements.append(case | {"CLIQUE on": "the last two half-lives"} | window)
        clusters = solve(frame, 10_000)[1].clusters
        by_size = {len(cluster.ranges): cluster for cluster in reversed(clusters)}
        print_table(f"{name}: the highest lift of each dimensionality", [describe(by_size[d]) for d in sorted(by_size)])
    print_table("Real data with the default lift", surprises)
    print_table("Real data with min_lift 0, against CLIQUE at the last row", agreements)


def run():
    print_table("Labelled sets, 10 units", [labelled_row(name) for name in [*ELKI, *OPENSUBSPACE]])
    real_data()
