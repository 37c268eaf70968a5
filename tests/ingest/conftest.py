from typing import NamedTuple

import pytest

from gridmedian.batch import Batch, Fields, Reject, concatenate
from gridmedian.ingest.files import source
from gridmedian.ingest.files.options import FileOptions
from gridmedian.ingest.files.reader import read_file


class Read(NamedTuple):
    batch: Batch | None
    rejects: list[Reject]

    @property
    def points(self):
        return self.batch.points.tolist()

    @property
    def lines(self):
        return self.batch.origin.tolist()

    @property
    def keys(self):
        return [self.batch.keys[code] for code in self.batch.key]

    @property
    def faults(self):
        return [(reject.origin, reject.reason.value) for reject in self.rejects]


@pytest.fixture
def read(tmp_path):
    """`read(content or path, *features, **fields and options)`, checking what every batch promises."""

    def read(content, *features, name="data.csv", **settings):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = FileOptions(**{key: settings.pop(key) for key in FileOptions.model_fields if key in settings})
        chunks = list(read_file(str(path), Fields(features, **settings), options))
        for batch in (chunk.batch for chunk in chunks):
            columns = {
                "float64": [batch.points, batch.weight],
                "int64": [batch.origin, batch.time, batch.key],
            }
            for dtype, column in ((d, c) for d, some in columns.items() for c in some if c is not None):
                assert (column.dtype, len(column)) == (dtype, len(batch))
                assert column.flags.c_contiguous and column.flags.writeable
        batch = concatenate([chunk.batch for chunk in chunks]) if chunks else None
        return Read(batch, [reject for chunk in chunks for reject in chunk.rejects])

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(source, "_PIECE_BYTES", 257)


@pytest.fixture
def schema_file(tmp_path):
    def write(text, name="input.avsc"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write
