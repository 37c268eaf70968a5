import numpy as np
import pytest

from gridmedian import StreamingKMedian
from gridmedian.library.base import RejectedTuplesWarning
from tests.streams import T0, blobs, records


def test_each_key_gets_the_results_it_would_get_alone():
    points, keys = blobs(3000), np.random.default_rng(0).choice(["a", "b", "ç"], 3000)
    together = records(StreamingKMedian(3, window=400, step=150).update(points, key=keys))
    for key in "abç":
        alone = records(StreamingKMedian(3, window=400, step=150).update(points[keys == key], key=key))
        assert len(alone) > 2
        assert [record for record in together if record["key"] == key] == alone


def test_at_the_key_limit_only_new_keys_are_rejected():
    model = StreamingKMedian(1, window=2, max_keys=2)
    with pytest.warns(RejectedTuplesWarning, match="max_keys"):
        results = model.update(np.ones((6, 1)), key=list("abcabc"))
    assert [result.key for result in results] == ["a", "b"]
    assert [(reject.origin, reject.reason) for reject in model.rejects] == [(2, "key_limit"), (5, "key_limit")]


def test_an_emptied_key_costs_nothing_and_comes_back_with_new_ids():
    model, keys = StreamingKMedian(1, window="10s", grace="1s", max_keys=2), np.array(["busy"] * 200, object)
    keys[[0, 50, 100, 150]] = "visitor", "other", "another", "visitor"
    results = model.update(np.ones((200, 1)), time=T0 + 1000 * np.arange(200), key=keys)
    first, emptied, back, _ = (result for result in results if result.key == "visitor")
    assert (emptied.count, emptied.ended) == (0, first.ids.tolist())
    assert back.ids[0] > first.ids[0]
    alone = StreamingKMedian(1, window="10s", grace="1s")
    alone.update(np.ones((200, 1)), time=T0 + 1000 * np.arange(200), key="busy")
    assert model.nbytes == alone.nbytes


def test_a_retired_key_publishes_what_it_had_and_reuses_no_id():
    keys = ["idle"] * 5 + ["busy"] * 40 + ["idle"] * 4
    results = StreamingKMedian(1, window=4, retire_after=10).update(np.ones((49, 1)), key=keys)
    idle = [(r.count, r.final, r.ids.tolist(), r.ended) for r in results if r.key == "idle"]
    assert idle == [(4, True, [0], []), (1, False, [0], []), (0, True, [], [0]), (4, True, [1], [])]


def test_a_key_with_no_room_is_reported_one_tuple_at_a_time():
    model, rejects = StreamingKMedian(1, window="1h", grace="1s", max_keys=1), []
    with pytest.warns(RejectedTuplesWarning):
        for time, key in zip([*range(6), *range(60_000, 60_005)], "aaaaaabaaaa", strict=True):
            model.update([[1.0]], time=T0 + time, key=key)
            rejects += model.rejects
    assert [(reject.origin, reject.reason) for reject in rejects] == [(6, "key_limit")]
