"""The service's answers as they stand, for the HTTP API to ask."""

import logging
import math
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from gridmedian.egress.records import RecordDecoder
from gridmedian.egress.rows import features_of
from gridmedian.egress.tables import Record, engine_of
from gridmedian.errors import DamagedStateError, InputError, SettingsError
from gridmedian.grid.space import FeatureSpace, Globe
from gridmedian.kafka.cluster import Cluster
from gridmedian.kmedian.nearest import CenterMap
from gridmedian.service.position import stored_settings
from gridmedian.settings import Settings
from gridmedian.stream.checks import value_limits
from gridmedian.transforms import transforms_of
from gridmedian.web.mirror import Mirror
from gridmedian.web.store import ResultStore, SpotStore

_SECONDS_BETWEEN_LOOKS = {False: 1.0, True: 60.0}
"""At the service's settings, by whether they have been found."""
_DECODED_RESULTS = 2048
log = logging.getLogger(__name__)


class Geometry(NamedTuple):
    """How the service measures distance, which its results do not say."""

    is_geo: bool
    features: tuple[str, ...]
    """With their transforms."""

    def space(self, names: tuple[str, ...]) -> FeatureSpace:
        return Globe() if self.is_geo else FeatureSpace(names, transforms_of(names, self.features), {})


class View:
    """A context manager. It follows the topics while it is entered."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.settings, self._cluster = settings, cluster
        self._decoder = decoder = RecordDecoder(cluster.clients.registry())
        self.geometry = Geometry(bool(settings.geo), settings.features)
        self._has_stored_geometry, self._looked_at = False, -math.inf
        self.results = Mirror(cluster, settings.centers, lambda: ResultStore(decoder, settings.max_keys), self._look)
        self.spots = Mirror(cluster, settings.hotspots, lambda: SpotStore(decoder), self._look)
        self.record = lru_cache(_DECODED_RESULTS)(self._decode)
        self._center_map = lru_cache(_DECODED_RESULTS)(self._new_center_map)

    def __enter__(self) -> Self:
        self.results.start()
        self.spots.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.results.stop()
        self.spots.stop()

    @property
    def knows_geometry(self) -> bool:
        return bool(self._has_stored_geometry or self.settings.geo or self.settings.features)

    def _look(self) -> None:
        """At the service's own settings. Where they may not be read, those that were given here stand."""
        if time.monotonic() < self._looked_at + _SECONDS_BETWEEN_LOOKS[self._has_stored_geometry]:
            return
        try:
            with suppress(DamagedStateError):
                if stored := stored_settings(self._cluster, self.settings.state):
                    self.geometry, self._has_stored_geometry = (
                        Geometry(bool(stored["geo"]), tuple(stored["features"])),
                        True,
                    )
        except SettingsError as error:
            if not (self.settings.geo or self.settings.features):
                raise SettingsError(f"{error}. Allow that, or pass the service's --geo or --features") from None
            self._has_stored_geometry = True
        self._looked_at = time.monotonic()

    def _decode(self, value: bytes) -> Record:
        record = self._decoder.decode(value)
        if engine_of(record) != "kmedian":
            raise InputError(f"topic {self.settings.centers} does not hold k-median results")
        return record

    def _new_center_map(self, value: bytes, geometry: Geometry) -> CenterMap:
        record = self.record(value)
        return CenterMap.of_record(geometry.space(features_of(record)), record)

    def nearest(self, value: bytes, point: list[float]) -> tuple[Record, float]:
        """The center of this result that is nearest to the point, and its distance."""
        record, geometry = self.record(value), self.geometry
        names = features_of(record)
        lows, highs = value_limits(transforms_of(names, geometry.features), geometry.is_geo).tolist()
        for name, own, low, high in zip(names, point, lows, highs, strict=True):
            if not low <= own <= high:
                raise InputError(f"{name} is {own}, and must be a number from {low:g} to {high:g}")
        distances = self._center_map(value, geometry).distances(np.array([point]))[0]
        return record["centers"][(nearest := int(distances.argmin()))], float(distances[nearest])
