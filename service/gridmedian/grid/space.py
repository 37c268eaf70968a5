"""The space that is clustered, where distance is Euclidean, and the way there from the input's features and back."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gridmedian.arrays import Floats, Ints
from gridmedian.grid import geo
from gridmedian.logarithms import LOGARITHMS

UNMEASURED = 1e-50
"""The scale of a feature that has only ever been 0. Any other value is then as far off as can be, in any unit."""
# An angle is a point on a circle of this radius, so that a short way along it is measured in degrees.
_CIRCLE = 180 / math.pi

Bounds = Mapping[str, tuple[float, float]]


class FeatureSpace:
    """An axis for each feature, or two for an angle."""

    radius = 0.0

    def __init__(self, features: Sequence[str], transforms: Sequence[str | None], bounds: Bounds) -> None:
        self._transforms = {feature: name for feature, name in enumerate(transforms) if name}
        self._feature_of_axis = np.repeat(
            np.arange(len(features)), [2 if name == "angle" else 1 for name in transforms]
        )
        self._first_axes = np.searchsorted(self._feature_of_axis, np.arange(len(features)))
        self._circles = [int(self._first_axes[f]) for f, name in self._transforms.items() if name == "angle"]
        # Both axes of a circle need one scale, so its range is fixed, and not learnt.
        circles = {features[f]: (-_CIRCLE, _CIRCLE) for f, name in self._transforms.items() if name == "angle"}
        self.d = len(self._feature_of_axis)
        self.axis_names = tuple(features[f] for f in self._feature_of_axis.tolist())
        self.bounds = {**bounds, **circles}

    def embed(self, points: Floats) -> Floats:
        if not self._transforms:
            return points
        embedded = points.take(self._feature_of_axis, axis=1)
        for feature, name in self._transforms.items():
            axis = self._first_axes[feature]
            if name in LOGARITHMS:
                embedded[:, axis] = LOGARITHMS[name].apply(points[:, feature])
            else:
                radians = np.radians(points[:, feature] % 360)
                embedded[:, axis], embedded[:, axis + 1] = _CIRCLE * np.cos(radians), _CIRCLE * np.sin(radians)
        return embedded

    def restore(self, embedded: Floats) -> Floats:
        points = embedded.take(self._first_axes, axis=1)
        for feature, name in self._transforms.items():
            axis = self._first_axes[feature]
            if name in LOGARITHMS:
                points[:, feature] = LOGARITHMS[name].undo(embedded[:, axis])
            else:
                # Twice, since a hair below 0 first rounds to 360.
                points[:, feature] = np.degrees(np.arctan2(embedded[:, axis + 1], embedded[:, axis])) % 360 % 360
        return points

    def onto_circles(self, centers: Floats, origin: Floats, scale: Floats) -> Floats:
        """Scaled centers, each moved to the nearest place that an angle can name, so that its cost is that angle's."""
        for axis in self._circles:
            centers, pair = centers.copy(), slice(axis, axis + 2)
            across, up = (origin[pair] + centers[:, pair] * scale[pair]).T
            radians = np.arctan2(up, across)
            centers[:, pair] = (_CIRCLE * np.column_stack((np.cos(radians), np.sin(radians))) - origin[pair]) / scale[
                pair
            ]
        return centers

    def feature_scale(self, scale: Floats) -> Floats:
        """As results state it."""
        own = scale[self._first_axes]
        return np.where(own == UNMEASURED, 1.0, own) if UNMEASURED in own.tolist() else own

    def axis_scale(self, scale: Floats) -> Floats:
        return scale[self._feature_of_axis]

    def sum_by_feature(self, parts: Floats) -> Floats:
        return np.add.reduceat(parts, self._first_axes) if self._circles else parts

    def features_of(self, axes: Ints) -> Ints:
        return self._feature_of_axis[axes] if self._circles else axes


class Globe(FeatureSpace):
    """Latitude and longitude as three axes, in metres. What is measured by feature is measured north and east."""

    radius = geo.EARTH_RADIUS

    def __init__(self) -> None:
        super().__init__(("x", "y", "z"), (None, None, None), {})

    def embed(self, points: Floats) -> Floats:
        return geo.to_sphere(points)

    def restore(self, embedded: Floats) -> Floats:
        return geo.to_degrees(embedded)

    def feature_scale(self, scale: Floats) -> Floats:
        return np.ones(2)

    def axis_scale(self, scale: Floats) -> Floats:
        return np.ones(3)
