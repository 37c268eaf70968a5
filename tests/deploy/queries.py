"""The dashboards' queries, as Grafana would send them."""

import json
import math
import re

from tests.deploy.tools import DEPLOY

BOARDS = [json.loads(path.read_bytes()) for path in sorted((DEPLOY / "grafana/dashboards").glob("*.json"))]
TARGETS = [(panel, target) for board in BOARDS for panel in board["panels"] for target in panel["targets"]]
_CHOICES = {"job": "gridmedian", "key": "", "x": "lon", "y": "lat", "__rate_interval": "1m", "__range": "900s"}


def needs_hotspots(expression):
    return "gridmedian_hotspot" in expression


def expand(expression, **chosen):
    choices = _CHOICES | ({"job": "hotspots"} if needs_hotspots(expression) else {}) | chosen
    return re.sub(r"\$([a-z_]+)", lambda found: choices[found[1]], expression)


def axes(query, job):
    """The options of X, and of Y once X has taken its first, which is what Grafana does when nothing is chosen."""
    variables = {each["name"]: each for board in BOARDS for each in board["templating"]["list"]}

    def options(variable, **chosen):
        assert not variable["sort"], "Grafana would sort the options again"
        expression = re.fullmatch(r"query_result\((.+)\)", variable["query"])[1]
        found = []
        for series in query(expand(expression, job=job, **chosen)):
            labels = ",".join(f'{name}="{value}"' for name, value in series["metric"].items())
            found.append(re.search(variable["regex"].strip("/"), f"{{{labels}}} {series['value'][1]}")[1])
        return found

    x = options(variables["x"])
    return x, options(variables["y"], x=x[0] if x else "")


def has_data(target, series):
    """Whether there are numbers, with every label and column that the panel goes on to use."""
    labels = [each["metric"] for each in series if math.isfinite(float(each["value"][1]))]
    in_legend = set(re.findall(r"\{\{(\w+)}}", target.get("legendFormat", "")))
    columns = set(re.findall(r'"column", "([\w ]+)"', target["expr"]))
    if '"$1"' in target["expr"] and len({each.get("column") for each in labels}) == len(columns):
        return False  # no column for any feature
    found = {each.get("column") for each in labels if "rank" in each}
    return bool(labels) and all(in_legend <= each.keys() for each in labels) and columns <= found


def without_data(query, targets):
    return [(panel, target) for panel, target in targets if not has_data(target, query(expand(target["expr"])))]
