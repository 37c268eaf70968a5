"""Results that an earlier release left on a topic."""

import json

import pytest

from gridmedian import StreamingKMedian, SubspaceMonitor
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


def test_old_subspace_clusters_have_no_lift():
    schema = json.loads((SCHEMAS / "0.1.0" / "subspace_result.avsc").read_text())
    record = SubspaceMonitor(step=200).update([[0, 0], [9, 9]] * 100)[0].to_record()
    decoded = RecordDecoder().decode(single_object(schema, record))
    assert decoded["clusters"] == [cluster | {"lift": None} for cluster in record["clusters"]] != []
    assert "2 clusters" in format_record(decoded)
