"""k-median as a scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gridmedian.arrays import Floats, Ints
from gridmedian.kmedian.search import assign
from gridmedian.library.kmedian import StreamingKMedian
from gridmedian.spans import MAX_POSITION

# Up to this many rows are sorted and their repeats joined, so that neither order nor repeats change the answer.
_MOST_ROWS_SORTED = 2000
_STEPS_PER_WINDOW = 10


class KMedian(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Centers that minimise the sum of Euclidean distances, which far points sway much less than those of k-means.

    `n_clusters` is a number, or "auto". With a `window`, `partial_fit` follows about that many of the latest rows;
    without, it covers them all. `certify` is as in `StreamingKMedian`. Features are not scaled, and no row is a stray.

    After a fit there are `cluster_centers_`, heaviest first; `labels_` and `inertia_`, the weighted sum of distances,
    for the rows of that call; and `certified_ratio_`, a proven bound on the cost over the best possible, or None.

    >>> model = KMedian(n_clusters=2).fit([[0, 0], [0, 0], [0, 1], [9, 9]])
    >>> model.cluster_centers_.tolist(), model.predict([[8, 8]]).tolist()
    ([[0.0, 0.0], [9.0, 9.0]], [1])
    >>> model.partial_fit([[9, 9]], sample_weight=[10]).cluster_centers_.tolist()
    [[9.0, 9.0], [0.0, 0.0]]
    """

    model_: StreamingKMedian

    def __init__(self, n_clusters: int | str = 8, *, window: int | None = None, certify: bool | None = None) -> None:
        self.n_clusters, self.window, self.certify = n_clusters, window, certify

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        """Forget all earlier rows, and cluster these."""
        if hasattr(self, "model_"):
            del self.model_
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:  # noqa: N803
        """Add these rows, and cluster again."""
        is_first = not hasattr(self, "model_")
        points = validate_data(self, X, dtype=np.float64, order="C", reset=is_first)
        weights = _checked_weights(sample_weight, len(points))
        model = self._new_model() if is_first else self.model_
        rows, row_weights = (points, weights) if self.window else _in_order(points, weights)
        result = (model.update(rows, weight=row_weights) + model.preview())[-1]
        if not len(result.centers):
            raise ValueError(f"the last {self.window} rows all have a sample_weight of zero, so there are no centers")
        self.model_, self.cluster_centers_, self.certified_ratio_ = model, result.centers, result.certified_ratio
        self._n_features_out = len(result.centers)
        self.labels_, distances = self._nearest(points)
        self.inertia_ = float(distances @ weights)
        return self

    def _new_model(self) -> StreamingKMedian:
        window = self.window or MAX_POSITION
        step = max(window // _STEPS_PER_WINDOW, 1) if self.window else window
        k: Any = self.n_clusters
        return StreamingKMedian(k, window=window, step=step, scale="none", strays=0, certify=self.certify)

    def predict(self, X: ArrayLike) -> Ints:  # noqa: N803
        """Each row's nearest center, as an index into `cluster_centers_`."""
        return self._nearest(self._points(X))[0]

    def transform(self, X: ArrayLike) -> Floats:  # noqa: N803
        """Each row's distance to each center."""
        distances: Floats = cdist(self._points(X), self.cluster_centers_)
        return distances

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:  # noqa: N803
        """The negative of the weighted sum of distances to the nearest center."""
        distances = self._nearest(self._points(X))[1]
        return -float(distances @ _checked_weights(sample_weight, len(distances)))

    def _points(self, given: ArrayLike) -> Floats:
        check_is_fitted(self)
        points: Floats = validate_data(self, given, dtype=np.float64, reset=False)
        return points

    def _nearest(self, points: Floats) -> tuple[Ints, Floats]:
        origin = self.cluster_centers_[0]
        labels, squared = assign((points - origin).T.copy(), self.cluster_centers_ - origin)
        return labels.astype(np.int64), np.sqrt(squared)


def _checked_weights(given: ArrayLike | None, rows: int) -> Floats:
    if given is None:
        return np.ones(rows)
    weights: Floats = check_array(given, ensure_2d=False, dtype=np.float64, ensure_non_negative=True)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, and must have one value for each of {rows} rows"
        )
    if not weights.any():
        raise ValueError("sample_weight must have at least one value that is not zero")
    return weights


def _in_order(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    if len(points) > _MOST_ROWS_SORTED:
        return points, weights
    distinct, places = np.unique(points[weights > 0], axis=0, return_inverse=True)
    return distinct, np.bincount(places.ravel(), weights[weights > 0]).astype(float)
