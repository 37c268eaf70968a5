"""Latitude and longitude as points on a sphere, which has no date line and no poles."""

import math

import numpy as np

from gridmedian.arrays import Floats, Ints, kernel

EARTH_RADIUS = 6_371_008.8
"""The mean radius, in metres."""


@kernel
def to_sphere(degrees: Floats) -> Floats:
    points = np.empty((len(degrees), 3))
    for i in range(len(degrees)):
        # One spelling per place, so that a pole, or ±180°, never counts as two.
        east = degrees[i, 1] - 360 if degrees[i, 1] > 180 else 180.0 if degrees[i, 1] == -180 else degrees[i, 1]
        latitude, longitude = math.radians(degrees[i, 0]), math.radians(east)
        from_axis = 0.0 if abs(degrees[i, 0]) == 90 else EARTH_RADIUS * math.cos(latitude)
        points[i, 0], points[i, 1] = from_axis * math.cos(longitude), from_axis * math.sin(longitude)
        points[i, 2] = EARTH_RADIUS * math.sin(latitude)
    return points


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
