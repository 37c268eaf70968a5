"""The ways in which a path can lead through nested records."""

import re

from gridmedian.ingest.layout import split_index
from gridmedian.ingest.messages.connect import Route

_FIRST_STEP = re.compile(r"([^.[]*)((?:\[[0-9]{1,4}\])*)(?:\.(.*))?", re.DOTALL)


def routes_of(path: str) -> list[Route]:
    """A dot or a bracket may be part of a name, so `a.b` is looked for as `b` within `a`, and also as it is."""
    routes: list[Route] = []
    if match := _FIRST_STEP.fullmatch(path):
        head = (match[1], *map(int, re.findall("[0-9]+", match[2])))
        routes += [head] if match[3] is None else [head + rest for rest in routes_of(match[3])]
    stem, index = split_index(path)
    if index is not None:
        routes.append((stem, index))
    return list(dict.fromkeys([*routes, (path,)]))
