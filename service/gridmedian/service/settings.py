"""The settings of `gridmedian run` alone."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from gridmedian.ingest.settings import split_commas
from gridmedian.kafka.settings import TopicName
from gridmedian.spans import Duration, Span

SERVICE_HALF_LIFE = 50_000


class ServiceParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    engines: Annotated[tuple[Literal["kmedian", "subspace", "hotspots"], ...], BeforeValidator(split_commas)] = Field(
        ("kmedian",), min_length=1, description="One or more of kmedian, subspace and hotspots."
    )
    score_topic: TopicName | None = Field(None, description="Score every event, and publish the scores here.")
    flat_topic: TopicName | None = Field(
        None, description="Also publish a flat row for each center here, for SQL sinks."
    )
    seed: Path | None = Field(None, description="On the first start, go on from this saved model.")
    dead_letter_topic: TopicName | None = Field(
        None, description="Where rejected messages go. Default: NAME-dead-letters."
    )
    output_format: Literal["avro", "json"] = Field("avro", description="The encoding of results and scores.")
    scale_out: bool = Field(
        False,
        description="A shard per input partition, spread over the replicas, with a model per Kafka key.",
    )
    merge: bool = Field(
        False,
        description="With --scale-out: merge the shards' panes, so that time windows scale with any keys or none, "
        "however the topic is partitioned.",
    )
    accept_gap: bool = Field(False, description="Go on, with a warning, when input has expired unread.")
    idle_after: Duration = Field(
        Span(30_000, timed=True),
        description="A partition that is this long silent stops holding windows open.",
    )
    preview_after: Duration = Field(
        Span(5000, timed=True), description="After this much silence, publish the open windows as not final."
    )
    metrics_host: str = Field("127.0.0.1", description="The address for /metrics, /livez and /readyz.")
    metrics_port: int = Field(9464, ge=0, le=65_535, description="Their port. 0 picks a free one.")
    metric_keys: int = Field(5, ge=0, le=100, description="How many keys get metrics of their own.")
    log_format: Literal["auto", "json", "text"] = Field("auto", description="auto is text on a terminal, else json.")
