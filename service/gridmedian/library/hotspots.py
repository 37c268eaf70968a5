"""Hot spots over a stream, as a Python class."""

from typing import Any

from numpy.typing import ArrayLike

from gridmedian.hotspots.engine import HotspotEngine
from gridmedian.hotspots.result import Hotspot
from gridmedian.hotspots.settings import HotspotParameters
from gridmedian.ingest.frames import Call
from gridmedian.job import Job
from gridmedian.library.base import StreamModel, split_settings
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.output import Output


class HotspotMonitor(StreamModel):
    """Where activity is far above that place's own baseline. See docs/hotspots.md.

    Keywords are the settings of docs/settings.md. `features` names one to three columns, and `geo=True` says
    that they are latitude and longitude.

    >>> import numpy as np
    >>> places = np.random.default_rng(0).uniform(0, 100, (20_000, 2))
    >>> places[19_000:19_100] = 30, 70
    >>> monitor = HotspotMonitor(features="x,y", recent="10m", baseline="1d")
    >>> events = monitor.update(places, time=1_700_000_000 + np.arange(20_000))
    >>> events[0].event, round(events[0].position["x"]), round(events[0].position["y"]), events[-1].event
    ('started', 30, 70, 'ended')
    """

    def __init__(self, **settings: Any) -> None:
        stream, parameters = split_settings(settings, HotspotParameters)
        super().__init__(Job(stream, hotspots=parameters))

    def update(
        self, points: ArrayLike, *, time: ArrayLike, weight: ArrayLike | None = None, key: ArrayLike | None = None
    ) -> list[Hotspot]:
        """Add (n, d) points, or a data frame. Returns the events that they lead to, in the order of time.

        `time` holds datetimes, ISO text or epoch numbers. `key` holds text or integers, and each value has its
        own baseline. With a data frame, any of the three may be a column's name.
        """
        return _events(self._note(self._run(Call(points, time, weight, key))))

    def current(self) -> list[Hotspot]:
        """The spots of all keys that have started and not ended, each as an `updated` event."""
        pipeline = self._pipeline
        return (
            [spot for key in pipeline for spot in pipeline.model(HotspotEngine.name, key).current()] if pipeline else []
        )

    def preview(self) -> list[Hotspot]:
        """The events of the tuples that are still within the grace, marked not final. Changes nothing."""
        return _events(next(self._pipeline.preview())) if self._pipeline else []

    def flush(self) -> list[Hotspot]:
        """At the end of a stream: the events that have not been returned yet."""
        return _events(next(self._pipeline.settle(Silence.END))) + self.preview() if self._pipeline else []


def _events(out: Output) -> list[Hotspot]:
    """By time. Each key's keep their order, also where the clock has gone back."""
    events, latest, times = out.results[HotspotEngine.name], dict[str | None, int](), []
    for event in events:
        latest[event.key] = max(latest.get(event.key, event.time), event.time)
        times.append(latest[event.key])
    return [events[place] for place in sorted(range(len(events)), key=times.__getitem__)]
