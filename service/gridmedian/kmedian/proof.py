"""Reading the bounds of a result."""


def certified_ratio(cost_upper: float, optimum_lower: float, optimum_lower_sampled: float | None) -> float | None:
    """At most how many times the best possible cost these centers have, or None if nothing is proven.

    A result has a sampled bound only where that is the better one.
    """
    lower = optimum_lower_sampled or optimum_lower
    return cost_upper / lower if lower > 0 else None
