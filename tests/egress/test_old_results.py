"""Results that an earlier release left on a topic."""

import json

import pytest

from gridmedian import StreamingKMedian
from gridmedian.egress.records import RecordDecoder
from gridmedian.egress.tables import format_record
from tests.ingest.messages import SCHEMAS, as_json, single_object

OLD = json.loads((SCHEMAS / "0.1.0" / "result.avsc").read_text())


@pytest.mark.parametrize("write", [as_json, lambda record: single_object(OLD, record)])
def test_they_are_read_with_the_defaults_of_the_new_fields(write):
    record = StreamingKMedian(1, window=2).update([[1], [3]])[0].to_record()
    decoded = RecordDecoder().decode(write({field["name"]: record[field["name"]] for field in OLD["fields"]}))
    assert decoded == record
    assert "2 tuples" in format_record(decoded)
