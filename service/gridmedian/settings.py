"""Every setting in one model, fed by a TOML file, then GRIDMEDIAN_* variables, then flags."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gridmedian.errors import SettingsError
from gridmedian.hotspots.settings import HotspotParameters
from gridmedian.ingest.files.options import FileOptions
from gridmedian.kafka.settings import KafkaParameters
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.service.settings import ServiceParameters
from gridmedian.stream.settings import StreamParameters, explain
from gridmedian.subspace.settings import SubspaceParameters
from gridmedian.web.settings import WebParameters

PREFIX = "GRIDMEDIAN_"
# Kubernetes sets these in every pod near a Service whose name starts with "gridmedian".
_SERVICE_LINK = re.compile(r"(.*_)?SERVICE_(HOST|PORT)(_.*)?=.*|(.*_)?PORT_\d+_(TCP|UDP).*|.*PORT=(tcp|udp)://.*")


class SubspaceSettings(SubspaceParameters):
    subspace_step: int = Field(10_000, ge=1, description="How many rows apart subspace results are.")


SECTIONS: dict[str, type[BaseModel]] = {
    "Fields and keys": StreamParameters,
    "k-median": KMedianParameters,
    "Subspace": SubspaceSettings,
    "Hot spots": HotspotParameters,
    "Files": FileOptions,
    "Kafka": KafkaParameters,
    "Service": ServiceParameters,
    "Serve": WebParameters,
}


class Settings(
    StreamParameters,
    KMedianParameters,
    SubspaceSettings,
    HotspotParameters,
    FileOptions,
    KafkaParameters,
    ServiceParameters,
    WebParameters,
):
    model_config = ConfigDict(defer_build=True)

    @property
    def dead_letters(self) -> str:
        return self.dead_letter_topic or f"{self.name}-dead-letters"

    @property
    def result_topics(self) -> dict[str, str]:
        """Of each engine that runs."""
        topics = {"kmedian": self.centers, "subspace": self.subspaces, "hotspots": self.hotspots}
        return {engine: topics[engine] for engine in self.engines}

    @property
    def output_topics(self) -> list[str]:
        return [*self.result_topics.values(), *filter(None, [self.score_topic, self.flat_topic]), self.dead_letters]

    @property
    def topics(self) -> list[str]:
        """All that the service uses."""
        return [self.events, self.state, *([self.panes] if self.merge else []), *self.output_topics]

    @property
    def splits_by_key(self) -> bool:
        """Whether each key's model lives with the one partition that has its events."""
        return self.scale_out and not self.merge

    @model_validator(mode="after")
    def _check_topics(self) -> Self:
        if shared := next((topic for topic in self.topics if self.topics.count(topic) > 1), None):
            raise ValueError(f"topic {shared} is named for two purposes; each needs its own")
        if self.flat_topic and "kmedian" not in self.engines:
            raise ValueError("flat_topic needs the kmedian engine")
        return self


def load_settings(config: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    config = config or (Path(path) if (path := environment.get(f"{PREFIX}CONFIG")) else None)
    values: dict[str, Any] = {}
    for layer in (_read_toml(config) if config else {}, _read_environment(environment), flags):
        properties = values.get("kafka", {}), layer.get("kafka", {})
        values |= layer
        if all(isinstance(table, dict) for table in properties):
            values["kafka"] = properties[0] | properties[1]
    try:
        return Settings(**values)
    except ValidationError as error:
        raise explain(error) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    return {name.replace("-", "_"): value for name, value in table.items()}


def _read_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    known = {field.alias or name for name, field in Settings.model_fields.items()}
    values: dict[str, Any] = {}
    for variable, value in environment.items():
        name = variable.removeprefix(PREFIX)
        if name == variable or name == "CONFIG" or not value or _SERVICE_LINK.fullmatch(f"{name}={value}"):
            continue
        name = name.lower()
        if name.startswith("kafka_"):
            values.setdefault("kafka", {})[name.removeprefix("kafka_").replace("_", ".")] = value
        elif name in known:
            values[name] = value
        else:
            raise SettingsError(f"{variable}: unknown setting")
    return values
