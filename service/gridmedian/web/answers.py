"""What the API answers, as its OpenAPI description gives it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from gridmedian.ingest.messages.avro.schemas import own_schema

_PLAIN_TYPES = {"long": "integer", "int": "integer", "double": "number"}


class Fault(BaseModel):
    detail: str


class Keys(BaseModel):
    keys: list[str | None]
    complete: bool = Field(description="False if `limit` cut the list, or older results are still being read.")


class Nearest(BaseModel):
    key: str | None
    window_end: int
    final: bool
    id: int
    position: dict[str, float]
    weight: float
    share: float
    radius: float
    radius_p90: float
    drift: float
    distance: float = Field(description="From the point to the center, measured as `radius` is.")
    unit: Literal["metres", "scaled"]


def _json_schema(avro: Any) -> dict[str, Any]:
    """For the few kinds of type that the project's records use."""
    if isinstance(avro, str):
        return {"type": _PLAIN_TYPES.get(avro, avro)}
    if isinstance(avro, list):
        return {"anyOf": [_json_schema(branch) for branch in avro]}
    if avro["type"] == "array":
        return {"type": "array", "items": _json_schema(avro["items"])}
    if avro["type"] == "map":
        return {"type": "object", "additionalProperties": _json_schema(avro["values"])}
    fields = {own["name"]: _json_schema(own["type"]) | {"description": own.get("doc", "")} for own in avro["fields"]}
    return {"type": "object", "properties": fields, "required": list(fields)}


def _answer(schema: dict[str, Any], has_geojson: bool) -> dict[str, Any]:
    geojson = {"application/geo+json": {"schema": {"type": "object"}}} if has_geojson else {}
    return {"content": {"application/json": {"schema": schema}, **geojson}}


def _list_of(name: str, schema_name: str, **more: dict[str, Any]) -> dict[str, Any]:
    items = _json_schema(own_schema(schema_name).root)
    return {"type": "object", "properties": {name: {"type": "array", "items": items}, **more}}


RESULT = _answer(_json_schema(own_schema("result").root), has_geojson=True)
HISTORY = _answer(_list_of("results", "result"), has_geojson=False)
HOTSPOTS = _answer(_list_of("hotspots", "hotspot", complete={"type": "boolean"}), has_geojson=True)
FAULTS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Fault, "description": "The request is wrong (400), or there is no such result (404)."},
    503: {"model": Fault, "description": "The topic is still being read."},
}
