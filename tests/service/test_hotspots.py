"""Hot spots through the service."""

import json

import pytest

from tests.hotspots.cities import HOUR, SETTINGS, crowd, merged, steady, watch
from tests.service.harness import decode, event
from tests.streams import T0, records

pytestmark = pytest.mark.broker


def test_each_event_is_published_once_across_a_crash_in_the_middle_of_a_spot(deploy):
    points, times = merged(steady(24), crowd((70, 80), 20))
    messages = [event(point, time) for point, time in zip(points, times.tolist(), strict=True)]
    deployment, middle = deploy(engines="hotspots", time="time", **SETTINGS), times.searchsorted(T0 + 20.5 * HOUR)
    deployment.send(messages[:middle])
    crashing = deployment.start()
    deployment.wait_until_read()
    crashing.kill()
    heir = deployment.start_thread()
    deployment.wait_for(lambda: heir.metric("hotspots") == 1, "the spot to be restored")
    assert heir.metric("hotspot_position", feature="x", rank="1") == pytest.approx(70, abs=0.3)
    deployment.send(messages[middle:])
    expected = records(watch(points, times))
    published = [decode(message, "hotspot") for message in deployment.read(deployment.topic("hotspots"), len(expected))]
    assert published == expected
    deployment.wait_for(lambda: heir.metric("hotspots") == 0, "the spot to end")
    assert heir.metric("hotspot_events_total", event="ended") == 1
    shown = deployment.command("watch", "--hotspots", "--from=earliest", "--json", "--count", len(expected))
    assert list(map(json.loads, shown.stdout.splitlines())) == expected
