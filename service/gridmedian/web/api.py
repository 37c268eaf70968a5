"""The HTTP API. It only reads."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response

from gridmedian.batch import MAX_KEY_BYTES
from gridmedian.egress.coast import coastlines
from gridmedian.egress.rows import RowShape, features_of, geo_axes
from gridmedian.egress.tables import Record
from gridmedian.transforms import transforms_of
from gridmedian.web import answers
from gridmedian.web.store import MOST_HISTORY
from gridmedian.web.view import View

# How long a question waits for its key while the topic's history is still being read.
_PATIENCE_SECONDS, _POLL_SECONDS = 3.0, 0.01
_MOST_KEYS = 100_000

KeyParameter = Annotated[
    str, Query(max_length=4 * MAX_KEY_BYTES, description="Leave it out if the service has no keys.")
]
Format = Annotated[Literal["json", "geojson"], Query(alias="format")]
Degrees = Annotated[float, Query(ge=-720, le=720)]


def _json(value: Any, media_type: str = "application/json") -> Response:
    return Response(msgspec.json.encode(value), media_type=media_type)


def _geojson(records: list[Record], is_geo: bool) -> Response:
    features = [own for record in records for own in RowShape.of_record(record).geojson_features(record, is_geo)]
    return _json({"type": "FeatureCollection", "features": features}, "application/geo+json")


async def _wait_until(is_ready: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_ready() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return is_ready()


def _still_reading() -> HTTPException:
    return HTTPException(503, "the topic is still being read: ask again", {"Retry-After": "1"})


async def _current(view: View, key: str, with_previews: bool = False) -> bytes:
    results = view.results
    is_settled = await _wait_until(lambda: results.is_whole or results.store.has_final(key or None))
    if value := results.store.current(key or None, with_previews):
        return value
    if not is_settled:
        raise _still_reading()
    if key or not results.store.keys():
        raise HTTPException(404, "there is no result for this key" if key else "there is no result yet")
    raise HTTPException(400, "the service has keys: name one with key=, from /v1/keys")


def _point(request: Request, text: str | None, names: tuple[str, ...]) -> list[float]:
    words = text.split(",") if text is not None else [request.query_params.get(name, "") for name in names]
    try:
        if len(point := [float(word) for word in words]) == len(names):
            return point
    except ValueError:
        pass
    raise HTTPException(400, f"give a number for each of {', '.join(names)}: by name, or in that order as point=")


def routes(view: View) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=answers.FAULTS)

    @router.get("/keys", response_model=answers.Keys)
    async def keys(
        prefix: KeyParameter = "",
        after: KeyParameter = "",
        limit: Annotated[int, Query(ge=1, le=_MOST_KEYS)] = _MOST_KEYS,
    ) -> Response:
        """The keys that have a result or a hot spot, in order. A service without keys has the one key null."""
        is_whole = await _wait_until(lambda: view.results.is_whole and view.spots.is_whole)
        known = {*view.results.store.keys(), *(spot["key"] for spot in view.spots.store.current())}
        found = sorted((key for key in known if (key or "").startswith(prefix)), key=lambda key: key or "")
        found = [key for key in found if (key or "") > after] if after else found
        return _json({"keys": found[:limit], "complete": is_whole and len(found) <= limit})

    @router.get("/centers", responses={200: answers.RESULT})
    async def centers(key: KeyParameter = "", form: Format = "json", previews: bool = False) -> Response:
        """A key's last final result. Before it has one, or with `previews`, a newer one that is not final."""
        record = view.record(await _current(view, key, previews))
        return _geojson([record], view.geometry.is_geo) if form == "geojson" else _json(record)

    @router.get("/nearest", response_model=answers.Nearest)
    async def nearest(request: Request, key: KeyParameter = "", point: str | None = None) -> Response:
        """The center that is nearest to a point. Give it as `point=40.7,-74.0`, or as `lat=40.7&lon=-74.0`."""
        record = view.record(value := await _current(view, key))
        if not await _wait_until(lambda: view.knows_geometry):
            raise HTTPException(
                503,
                f"topic {view.settings.state} does not say how the service measures distance: "
                "start serve with the service's --name, or with its --geo or --features",
            )
        if not record["centers"]:
            raise HTTPException(404, "the key's last window is empty")
        center, distance = view.nearest(value, _point(request, point, features_of(record)))
        window = {name: record[name] for name in ("key", "window_end", "final")}
        return _json(window | center | {"distance": distance, "unit": "metres" if view.geometry.is_geo else "scaled"})

    @router.get("/hotspots", responses={200: answers.HOTSPOTS})
    async def hotspots(key: str | None = None, form: Format = "json") -> Response:
        """The last event of each hot spot that has not ended, for one key or for all. The strongest comes first."""
        is_whole = await _wait_until(lambda: view.spots.is_whole)
        if view.spots.failure:
            raise HTTPException(503, "the topic of hot spots cannot be read: the log says why")
        spots = [spot for spot in view.spots.store.current() if key is None or spot["key"] == (key or None)]
        return (
            _geojson(spots, view.geometry.is_geo)
            if form == "geojson"
            else _json({"hotspots": spots, "complete": is_whole})
        )

    @router.get("/history", responses={200: answers.HISTORY})
    async def history(
        key: KeyParameter = "", limit: Annotated[int, Query(ge=1, le=MOST_HISTORY)] = MOST_HISTORY
    ) -> Response:
        """A key's last final results, oldest first. With many keys, each has fewer."""
        await _current(view, key)
        return _json({"results": [view.record(value) for value in view.results.store.history(key or None)[-limit:]]})

    @router.get("/map", include_in_schema=False)
    async def map_settings(feature: Annotated[list[str], Query(min_length=1)]) -> Response:
        settings, is_geo = view.settings, view.geometry.is_geo and len(feature) == 2
        transforms = transforms_of(feature, view.geometry.features)
        transformed = [name for name, transform in zip(feature, transforms, strict=True) if transform]
        tiles = {"tiles": settings.tile_url, "credit": settings.tile_credit}
        return _json({"axes": geo_axes(feature, is_geo), "metres": is_geo, "transformed": transformed, **tiles})

    @router.get("/coast", include_in_schema=False)
    def coast(west: Degrees, south: Degrees, east: Degrees, north: Degrees) -> Response:
        if not (west < east and south < north):
            raise HTTPException(400, "west must be below east, and south below north")
        return _json([line.round(5).tolist() for line in coastlines(west, south, east, north)])

    return router
