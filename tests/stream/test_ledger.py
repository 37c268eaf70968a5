"""Stored records: only what differs is written, and any loss or damage is noticed."""

import msgspec
import numpy as np
import pytest

from gridmedian.errors import DamagedStateError, InputError
from gridmedian.stream import ledger as ledger_module
from gridmedian.stream.ledger import CHUNK_BYTES, Ledger


class Numbers(msgspec.Struct):
    values: np.ndarray


def commit(topic, ledger, changes):
    """As compaction would leave it. Returns how many records there were, without the manifest."""
    records = list(ledger.write(changes))
    topic.update([*records, ledger.manifest()])
    for key in [key for key, value in topic.items() if value is None]:
        del topic[key]
    return len(records)


def test_a_large_part_is_split_and_only_changed_chunks_are_written():
    topic, values = {}, np.arange(3.5 * CHUNK_BYTES // 8)
    assert commit(topic, Ledger(), {("big",): Numbers(values)}) == 4
    assert max(map(len, topic.values())) < CHUNK_BYTES + 100
    ledger, values[-1] = Ledger(), -1
    ledger.read(dict(topic))
    assert commit(topic, ledger, {("big",): Numbers(values)}) == 1
    for smaller in (values, values[: CHUNK_BYTES // 8 + 1], values[:3]):
        commit(topic, ledger, {("big",): Numbers(smaller)})
        assert np.array_equal(Ledger().read(dict(topic)).take(("big",), Numbers).values, smaller)
    assert len(topic) == 2
    commit(topic, ledger, {("big",): Numbers(values)})
    commit(topic, ledger, {("big",): None, ("never there",): None})
    assert not Ledger().read(dict(topic)) and len(topic) == 1


@pytest.fixture
def topic():
    topic, parts = {}, {("model", f"clé {n}", n): Numbers(np.arange(n * CHUNK_BYTES // 16)) for n in range(5)}
    commit(topic, Ledger(), parts)
    return topic


def test_any_one_missing_record_is_named(topic):
    assert len(topic) == 10
    for key in topic:
        with pytest.raises(DamagedStateError) as error:
            Ledger().read({other: value for other, value in topic.items() if other != key})
        assert f"{'manifest' if b'manifest' in key else key.decode()} is missing" in str(error.value)


def test_a_truncated_topic_says_how_much_is_missing(topic):
    with pytest.raises(DamagedStateError, match="4 of its 9 records are missing"):
        Ledger().read(dict(list(topic.items())[4:]))


def test_an_earlier_version_of_a_record_is_noticed(topic):
    ledger, key = Ledger(), '["model","clé 0",0]'.encode()
    ledger.read(dict(topic))
    earlier = topic[key]
    commit(topic, ledger, {("model", "clé 0", 0): Numbers(np.ones(1))})
    with pytest.raises(DamagedStateError, match="latest version is missing"):
        Ledger().read(topic | {key: earlier})


@pytest.mark.parametrize("garbage", [b"", b"\x01\x93", b"\x02\x00", b"\x07" + bytes(40), b"hello, world"])
@pytest.mark.parametrize("name", ['["model","clé 1",1]', '["manifest"]'])
def test_garbage_is_called_damaged_with_its_name(topic, name, garbage):
    with pytest.raises(DamagedStateError) as error:
        Ledger().read(topic | {name.encode(): garbage})
    assert "damaged" in str(error.value) and name in str(error.value)


def test_a_part_of_the_wrong_shape_is_called_damaged_with_its_name():
    commit(topic := {}, Ledger(), {("stream",): [1, 2]})
    with pytest.raises(DamagedStateError, match=r'damaged: its part \["stream"\]'):
        Ledger().read(topic).take(("stream",), Numbers)


def test_only_a_sound_record_of_a_later_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(ledger_module, "VERSION", 3)
        commit(topic := {}, Ledger(), {})
    with pytest.raises(InputError, match=r"format 3.*upgrade"):
        Ledger().read(topic)
