"""The two dashboards."""

from deploy.grafana.panels import (
    band,
    dashboard,
    label_variable,
    lines,
    number,
    ranked_variable,
    ranking,
    scatter,
    world,
)

_STARTED = 'event="started"'
_LATITUDE, _LONGITUDE = "(?i)(.*[._])?lat(itude)?", "(?i)(.*[._])?(lon|lng|long|longitude)"


def _of_job(name, *matchers):
    selector = ", ".join(['job="$job"', *matchers])
    return f"{name if name.startswith('process_') else f'gridmedian_{name}'}{{{selector}}}"


def _of_key(name, *matchers):
    return _of_job(name, 'key="$key"', *matchers)


def _one(name):
    """Without the instance, so that a line goes on across a takeover."""
    return f"max({_of_key(name)})"


def _by_center(name):
    """Ranks change hands, so the value is looked up by the id that each rank has now."""
    ids = f'count_values by (rank) ("id", {_of_key("center_id")})'
    return {
        "center {{id}}": f"max by (id) (({ids} > bool 0) * on (rank) group_left () max by (rank) ({_of_key(name)}))"
    }


def _rate(name, by=""):
    return f"sum by ({by}) (rate({_of_job(name)}[$__rate_interval]))"


def _percentiles(name):
    buckets = f"sum by (le) (rate({_of_job(f'{name}_seconds_bucket')}[$__rate_interval]))"
    return {f"p{percent}": f"histogram_quantile({percent / 100}, {buckets})" for percent in (50, 90, 99)}


def _age(name):
    return f"time() - max({_of_job(f'last_{name}_timestamp_seconds')})"


def _center_panels():
    def position(axis, *matchers):
        return _of_key("center_position", f'feature="${axis}"', *matchers)

    share, costs = _of_key("center_share"), ("cost_upper", "cost", "optimum_lower")
    columns = {f"center {name}": _of_key(f"center_{name}") for name in ("id", "weight", "radius", "drift")}
    return [
        number("Certified ratio", "No centers can be better by more than this factor.", _one("certified_ratio")),
        number("Cost", "Mean distance to the nearest center.", _one("cost")),
        number("Tuples in the window", "Of the last result.", _one("window_tuples")),
        number("ω", "The grid's cells a side.", _one("omega")),
        number("Cells", "The occupied cells that the window was solved on.", _one("cells")),
        number("Grid capped", "Whether a limit kept the grid coarse.", _one("grid_capped"), "bool_yes_no", alarm=1),
        world(
            "Centers on the map",
            "Sized by share. Empty unless X is a longitude and Y a latitude.",
            position("y", f'feature=~"{_LATITUDE}"'),
            position("x", f'feature=~"{_LONGITUDE}"'),
            share,
        ),
        scatter("Centers: $y against $x", "Sized by share.", position("x"), position("y"), share),
        ranking("Centers", "Heaviest first, in the input's units.", columns, _of_key("center_position"), 24),
        lines("Weight", "Each center's share of the window.", _by_center("center_share"), "percentunit", 12),
        lines("Drift", "How far each center moved in the last step.", _by_center("center_drift"), width=12),
        band(
            lines(
                "Cost and its certified band",
                "Both the best possible cost and these centers' cost are proven to lie in the band.",
                {name: _one(name) for name in costs},
                width=12,
            ),
            "cost_upper",
            "optimum_lower",
        ),
        lines("ω and cells", "The grid adapts to the cost.", {"ω": _one("omega"), "cells": _one("cells")}, width=12),
        lines(
            "Holdout cost",
            "How the last centers did on tuples that they had not seen, beside the cost on those that they had.",
            {"holdout": _one("holdout_cost"), "window": _one("cost_upper")},
            width=12,
        ),
        lines(
            "Shift and strays",
            "The share of weight that moved beyond noise, and the share that was set aside.",
            {"shift": _one("shift"), "strays": _one("stray_share")},
            "percentunit",
            12,
        ),
    ]


def _subspace_panels():
    def table(title, description, kind, **more):
        names = {"cluster id": "id", "share of rows": "support", "lift": "lift", **more}
        columns = {column: _of_key(f"subspace_{kind}_{name}") for column, name in names.items()}
        return ranking(title, description, columns, _of_key(f"subspace_{kind}_mean"), 9)

    counts = {"current": _one("subspace_clusters"), "emerging": _one("subspace_emerging")}
    blanks = "Means by feature; a blank is a feature outside the subspace."
    return [
        lines("Subspace clusters", "Needs the subspace engine.", counts, width=6),
        table("Emerging subspace clusters", blanks, "emerging", **{"rows to go": "expected_rows"}),
        table("Current subspace clusters", blanks, "cluster"),
    ]


def _hotspot_panels():
    def coordinate(pattern):
        return _of_key("hotspot_position", f'feature=~"{pattern}"')

    columns = {f"spot {name}": _of_key(f"hotspot_{name}") for name in ("id", "count", "expected", "radius")}
    started = f"sum(increase({_of_job('hotspot_events_total', _STARTED)}[1h]))"
    counts = {"now": f"sum({_of_job('hotspots')})", "started in the last hour": started}
    return [
        world(
            "Hot spots on the map",
            "Sized by count. Empty unless the features are a latitude and a longitude.",
            coordinate(_LATITUDE),
            coordinate(_LONGITUDE),
            _of_key("hotspot_count"),
        ),
        lines("Hot spots", "Over all keys. Needs the hotspots engine.", counts, width=12),
        ranking("Current hot spots", "Furthest above their baselines first.", columns, _of_key("hotspot_position"), 24),
    ]


def _axis(name, preferred, *matchers):
    """Grafana forgets a saved default while there are no options, and then takes the first. So the order decides."""

    def features(*more):
        positions = _of_job("center_position", 'rank="1"', *matchers, *more)
        # Over the whole range, so that a takeover does not undo the viewer's choice.
        return f"group by (feature) (last_over_time({positions}[$__range]))"

    first = features(f'feature=~"{preferred}"')
    return ranked_variable(name, name.upper(), f"2 * {first} or {features()}", "feature")


def clusters():
    results = '{__name__=~"gridmedian_(cells|subspace_cells|hotspot_id)", job="$job"}'
    variables = [
        label_variable("key", "Key", results, "key"),
        _axis("x", _LONGITUDE),
        _axis("y", _LATITUDE, 'feature!="$x"'),
    ]
    return dashboard("clusters", variables, [*_center_panels(), *_subspace_panels(), *_hotspot_panels()])


def operations():
    def by_shard(name):
        return f"max by (shard) ({_of_job(name)})"

    def of_limit(name, limit):
        return f"max({_of_job(name)} / on (instance) group_left () {_of_job(limit)})"

    owned = _of_job("shards_owned")
    flow = {name: _rate(f"{name}_total") for name in ("tuples", "messages", "stragglers", "tombstones", "skipped")}
    limits = {"keys": of_limit("keys", "keys_limit"), "memory": of_limit("state_bytes", "state_limit_bytes")}
    memory = {
        "state of shard {{shard}}": by_shard("state_bytes"),
        "process {{instance}}": _of_job("process_resident_memory_bytes"),
    }
    faults = {"recoveries": f"sum(increase({_of_job('recoveries_total')}[5m]))"}
    faults["replicas without a broker"] = f"sum(1 - {_of_job('broker_up')})"
    panels = [
        number("Tuples a second", "Accepted, by all replicas.", _rate("tuples_total")),
        number("Lag", "Input messages not yet committed.", f"sum({_of_job('lag_messages')})"),
        number("Age of the last result", "It grows when the input is quiet, too.", _age("result"), "s"),
        number("Owners", "Replicas that run a shard.", f"sum({owned} > bool 0)"),
        number("Standbys", "Replicas that wait to take over.", f"sum({owned} == bool 0)"),
        number("Unowned shards", "These publish nothing.", f"max({_of_job('shards')}) - sum({owned})", alarm=1),
        lines("Throughput", "A second. Stragglers missed some of their windows.", flow),
        lines("Lag by shard", "Input messages not yet committed.", {"shard {{shard}}": by_shard("lag_messages")}),
        lines("Freshness", "Time since the last.", {name: _age(name) for name in ("result", "commit")}, "s"),
        lines("Insertion latency", "Per batch.", _percentiles("insertion"), "s"),
        lines("Clustering latency", "Per k-median window.", _percentiles("clustering"), "s"),
        lines("Commit latency", "Per transaction.", _percentiles("commit"), "s"),
        lines("Rejects by reason", "Dead letters a second.", {"{{reason}}": _rate("rejects_total", "reason")}),
        lines("Results", "A second, final or not.", {"{{engine}}": _rate("windows_total", "engine")}),
        lines("Faults", "Recoveries are of the last five minutes.", faults),
        lines("State size", "The models' memory, and the whole process's.", memory, "bytes"),
        lines("State written", "Before compression.", {"to Kafka": _rate("state_written_bytes_total")}, "Bps"),
        lines(
            "Use of limits", "By the fullest shard. Models get coarser at 80% of their memory.", limits, "percentunit"
        ),
        lines("Shards by replica", "A standby has none.", {"{{instance}}": owned}, width=12),
        lines("CPU", "Cores in use.", {"{{instance}}": _rate("process_cpu_seconds_total", "instance")}, width=12),
    ]
    return dashboard("operations", [], panels)
