"""Rule 3: the grace follows the lateness that is seen. A fixed one has the same least and most."""

from gridmedian.arrays import step
from gridmedian.stream.clock.state import MINUTE, Record, Rules

LEAST_PERIOD = 15 * MINUTE
_MARGIN = 1.25
# One tuple in a thousand, and ten in a row, may be late without delaying everyone's results.
_EXCUSES_PER_TUPLE, _MOST_EXCUSES = 0.001, 10.0


@step
def note_lateness(stream: Record, lateness: int, rules: Rules) -> None:
    stream.excuses += _EXCUSES_PER_TUPLE
    if not 0 < lateness <= rules.most_grace:
        return
    wanted = min(int(_MARGIN * lateness), rules.most_grace)
    if wanted > stream.grace and stream.excuses >= 1:
        stream.excuses = min(stream.excuses, _MOST_EXCUSES) - 1
    else:
        stream.grace_wanted, stream.grace = max(stream.grace_wanted, wanted), max(stream.grace, wanted)


@step
def review(stream: Record, rules: Rules) -> None:
    """At the end of a period, fall to what its tuples wanted."""
    if stream.time >= stream.grace_period_end:
        stream.grace = min(max(stream.grace_wanted, rules.least_grace), rules.most_grace)
        stream.grace_wanted, stream.grace_period_end = 0, stream.time + max(stream.grace, LEAST_PERIOD)
