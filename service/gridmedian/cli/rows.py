"""Reading a file for a command, and accounting for the rows that are left out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gridmedian.batch import Batch, Fields, Reject
from gridmedian.cli.console import progress, remark
from gridmedian.errors import InputError
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.files.reader import read_file
from gridmedian.ingest.schema import LEAD

_EXAMPLES_PER_REASON = 3


class Rows:
    def __init__(self, path: str, fields: Fields, options: FileOptions, lead: int = LEAD) -> None:
        self._path, self._fields, self._options, self._lead = path, fields, options, lead
        self.name = "standard input" if path == "-" else Path(path).name
        self.total = 0
        """Rows that were not skipped."""
        self._deletes = self._filtered = 0
        self._has_named_features = bool(fields.features)
        self.rejected: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Batch]:
        with progress(self.name) as advance:
            for decoded in read_file(self._path, self._fields, self._options, advance, remark, self._lead):
                if not self._has_named_features and len(decoded.batch):
                    self._has_named_features = True
                    remark(f"Using the numeric columns: {', '.join(decoded.batch.names)}. --features chooses others.")
                self.total += len(decoded.batch) + len(decoded.rejects)
                self._deletes, self._filtered = self._deletes + decoded.deletes, self._filtered + decoded.filtered
                self.reject(decoded.rejects)
                if len(decoded.batch):
                    yield decoded.batch

    def reject(self, rejects: list[Reject]) -> None:
        for reject in rejects:
            self.rejected[reject.reason] += 1
            if self.rejected[reject.reason] <= _EXAMPLES_PER_REASON:
                remark(f"Rejected line {reject.origin}: {reject.detail}")

    def conclude(self) -> None:
        if self._deletes:
            remark(f"Skipped {self._deletes:,} deletes.")
        if self._filtered:
            remark(f"Skipped {self._filtered:,} rows that do not meet --where.")
        if not self.total:
            raise InputError(f"{self.name} has no rows{' but those' if self._deletes or self._filtered else ''}")
        if self.rejected:
            reasons = ", ".join(
                f"{count:,} {reason.replace('_', ' ')}" for reason, count in self.rejected.most_common()
            )
            summary = f"{self.rejected.total():,} of {self.total:,} rows were rejected: {reasons}"
            if self.rejected.total() == self.total:
                raise InputError(summary)
            remark(summary)
