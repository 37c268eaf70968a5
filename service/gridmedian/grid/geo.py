"""Latitude and longitude as points on a sphere, which has no date line and no poles."""

import math

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel, step

EARTH_RADIUS = 6_371_008.8
"""The mean radius, in metres."""


# Taylor's series in x², highest term first. Within 45° they are exact to the last digit or so.
_SINE = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(8, -1, -1))
_COSINE = tuple((-1) ** term / math.factorial(2 * term) for term in range(8, -1, -1))


@step
def _sine_and_cosine(degrees: float) -> tuple[float, float]:
    """Five times as fast as the library's, since it vectorises. Exact at right angles, so a pole is one place."""
    quarters = np.floor(degrees / 90 + 0.5)
    x, sine, cosine = math.radians(degrees - 90 * quarters), 0.0, 0.0
    for term in range(len(_SINE)):
        sine, cosine = sine * (x * x) + _SINE[term], cosine * (x * x) + _COSINE[term]
    sine, turn = sine * x, quarters - 4 * np.floor(quarters / 4)
    if turn == 1 or turn == 3:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if turn >= 2 else (sine, cosine)


@kernel
def to_sphere(degrees: Floats) -> Floats:
    flat, points = degrees.reshape(-1), np.empty(3 * len(degrees))
    for i in range(len(degrees)):
        (height, from_axis), (east, ahead) = _sine_and_cosine(flat[2 * i]), _sine_and_cosine(flat[2 * i + 1])
        # Adding zero turns -0 into 0, so that a place has one spelling.
        points[3 * i] = EARTH_RADIUS * from_axis * ahead + 0.0
        points[3 * i + 1] = EARTH_RADIUS * from_axis * east + 0.0
        points[3 * i + 2] = EARTH_RADIUS * height + 0.0
    return points.reshape(-1, 3)


@kernel
def to_degrees(points: Floats) -> Floats:
    degrees = np.empty((len(points), 2))
    for i in range(len(points)):
        degrees[i, 0] = math.degrees(math.atan2(points[i, 2], math.hypot(points[i, 0], points[i, 1])))
        degrees[i, 1] = math.degrees(math.atan2(points[i, 1], points[i, 0]))
    return degrees


@kernel
def compass(centers: Floats) -> Floats:
    """(k, 2, 3): the unit vectors that point north and east at each center."""
    directions = np.zeros((len(centers), 2, 3))
    degrees = to_degrees(centers)
    for center in range(len(centers)):
        latitude, longitude = math.radians(degrees[center, 0]), math.radians(degrees[center, 1])
        north, east = directions[center, 0], directions[center, 1]
        east[0], east[1] = -math.sin(longitude), math.cos(longitude)
        north[0], north[1], north[2] = -math.sin(latitude) * east[1], math.sin(latitude) * east[0], math.cos(latitude)
    return directions


@kernel
def cost_by_direction(
    means: Floats, shares: Floats, variances: Floats, centers: Floats, nearest: Ints, distances: Floats
) -> Floats:
    """Each cell's weighted distance, divided between north and east by their part in its square."""
    directions, parts = compass(centers), np.zeros(2)
    for i in range(len(shares)):
        center = np.uint64(nearest[i])
        for direction in range(2 if distances[i] > 0 else 0):
            along = 0.0
            for j in range(3):
                along += (means[j, i] - centers[center, j]) * directions[center, direction, j]
            # Cells keep no covariances, so their own variance is split evenly.
            parts[direction] += shares[i] * (along**2 + variances[i] / 2) / distances[i]
    return parts
