"""How large a shard's transactions may be. It outlives the shard, so that a failed one is retried smaller."""

from gridmedian.stream.output import Limit

_FIRST_BYTES, _LEAST_BYTES, _MOST_BYTES = 8 << 20, 1 << 10, 64 << 20
# Twice this is still well within the time after which a commit is given up.
_SLOW_SECONDS = 4.0
# About what a tuple adds to a transaction if it is scored, or the only one of its key.
_BYTES_PER_TUPLE = 512
# Between two outputs the loop answers its probes and runs the other shards.
_MOST_RESULTS = 1000


class Allowance:
    def __init__(self) -> None:
        self.nbytes = _FIRST_BYTES

    def limit(self, result_bytes: int) -> Limit:
        """For one output of the pipeline, which is the most by which a transaction can pass the allowance."""
        results = min(max(self.nbytes // 4 // result_bytes, 1), _MOST_RESULTS)
        return Limit(results, self.nbytes // _BYTES_PER_TUPLE, self.nbytes)

    def note_commit(self, nbytes: int, seconds: float) -> None:
        is_large = 4 * nbytes >= self.nbytes
        if is_large and seconds > 2 * _SLOW_SECONDS:
            self._set(int(min(nbytes, self.nbytes) * _SLOW_SECONDS / seconds))
        elif is_large and seconds < _SLOW_SECONDS:
            self._set(2 * self.nbytes)

    def note_failure(self) -> None:
        self._set(self.nbytes // 4)

    def _set(self, nbytes: int) -> None:
        self.nbytes = min(max(nbytes, _LEAST_BYTES), _MOST_BYTES)
