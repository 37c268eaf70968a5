"""The kinds of panel that the dashboards use, on Grafana's SDK."""

from grafana_foundation_sdk.builders import common, geomap, prometheus, stat, table, timeseries, xychart
from grafana_foundation_sdk.builders import dashboard as boards
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.geomap import TooltipMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.xychart import MatcherConfig, SeriesMapping, XYShowMode

SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${source}")


class _Built:
    """The SDK takes builders only, and has none for some models."""

    def __init__(self, model):
        self.build = lambda: model


def _panel(kind, title, description, width, height):
    return kind.Panel().title(title).description(description).datasource(SOURCE).span(width).height(height)


def _query(expression, number=0):
    return prometheus.Dataquery().datasource(SOURCE).ref_id(chr(ord("A") + number)).expr(expression)


def _legend(shown):
    legend = common.VizLegendOptions().show_legend(shown)
    return legend.display_mode(kinds.LegendDisplayMode.LIST).placement(kinds.LegendPlacement.BOTTOM)


def number(title, description, expression, unit="short", alarm=None):
    """The current value, in red from `alarm` up."""
    steps = [models.Threshold(color="green"), *[models.Threshold(value=alarm, color="red")] * (alarm is not None)]
    return (
        _panel(stat, title, description, 4, 4)
        .with_target(_query(expression).instant())
        .unit(unit)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(kinds.BigValueColorMode.VALUE)
        .thresholds(boards.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def lines(title, description, series, unit="short", width=8):
    """`series` maps each legend to its expression."""
    queries = [_query(text, n).range().legend_format(legend) for n, (legend, text) in enumerate(series.items())]
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI).sort(kinds.SortOrder.DESCENDING)
    panel = _panel(timeseries, title, description, width, 8).targets(queries).unit(unit)
    return panel.legend(_legend(True)).tooltip(tooltip).show_points(kinds.VisibilityMode.NEVER).axis_soft_min(0)


def band(panel, upper, lower):
    """Shade between two of a panel's lines."""
    shading = {"custom.fillBelowTo": lower, "custom.fillOpacity": 20}
    return panel.override_by_name(upper, [models.DynamicConfigValue(*entry) for entry in shading.items()])


def _by_rank(panel, columns, features=None):
    """A row per rank, with a column per entry of `columns` and per feature of the metric `features`."""
    parts = [f'label_replace({text}, "column", "{name}", "", "")' for name, text in columns.items()]
    parts += [f'label_replace({features}, "column", "$1", "feature", "(.*)")'] if features else []
    query = _query(f"max by (rank, column) ({' or '.join(parts)})").instant().format(PromQueryFormat.TABLE)
    steps = {
        "groupingToMatrix": {"rowField": "rank", "columnField": "column", "valueField": "Value", "emptyValue": "null"},
        "organize": {"renameByName": {"rank\\column": "rank"}},
        "convertFieldType": {"conversions": [{"targetField": "rank", "destinationType": "number"}]},
        "sortBy": {"sort": [{"field": "rank"}]},
    }
    transformations = [models.DataTransformerConfig(id_val=name, options=options) for name, options in steps.items()]
    return panel.with_target(query).transformations(transformations)


def ranking(title, description, columns, features, width):
    return _by_rank(_panel(table, title, description, width, 8).show_header(True), columns, features)


def world(title, description, latitude, longitude, size):
    style = {"size": {"field": "share", "min": 6, "max": 24}, "color": {"fixed": "orange"}, "opacity": 0.7}
    place = kinds.FrameGeometrySource(kinds.FrameGeometrySourceMode.COORDS, latitude="latitude", longitude="longitude")
    markers = kinds.MapLayerOptions("markers", title, {"showLegend": False, "style": style}, place, tooltip=True)
    panel = (
        _panel(geomap, title, description, 12, 12)
        .view(geomap.MapViewConfig().id("fit").all_layers(True).padding(30).zoom(14))
        .controls(geomap.ControlsOptions().show_zoom(True).show_attribution(True))
        .tooltip(geomap.TooltipOptions().mode(TooltipMode.DETAILS))
        .basemap(_Built(kinds.MapLayerOptions("default", "Map")))
        .layers([_Built(markers)])
    )
    return _by_rank(panel, {"latitude": latitude, "longitude": longitude, "share": size})


def scatter(title, description, x, y, size):
    def named(name):
        return _Built(MatcherConfig("byName", name))

    series = (
        xychart.XYSeriesConfig()
        .frame(xychart.XychartXYSeriesConfigFrame().matcher(_Built(MatcherConfig("byIndex", 0))))
        .x(xychart.XychartXYSeriesConfigX().matcher(named("x")))
        .y(xychart.XychartXYSeriesConfigY().matcher(named("y")))
        .size(xychart.XychartXYSeriesConfigSize().matcher(named("share")))
    )
    panel = (
        _panel(xychart, title, description, 12, 12)
        .mapping(SeriesMapping.MANUAL)
        .series([series])
        .show(XYShowMode.POINTS)
        .point_size(xychart.XychartFieldConfigPointSize().min(10).max(40))
        .legend(_legend(False))
        .tooltip(common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.SINGLE).sort(kinds.SortOrder.NONE))
    )
    # Without a version, Grafana takes these options for the chart's old format. The SDK has no setter.
    panel.build().plugin_version = "11.1.0"
    return _by_rank(panel, {"x": x, "y": y, "share": size})


def _variable(name, title, query, order):
    return (
        boards.QueryVariable(name)
        .label(title)
        .datasource(SOURCE)
        .query(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(order)
    )


def label_variable(name, title, selector, label):
    return _variable(name, title, f"label_values({selector}, {label})", models.VariableSort.ALPHABETICAL_ASC)


def ranked_variable(name, title, expression, label):
    """Offers the series of `expression`, highest first. They must have `label` and no other."""
    variable = _variable(name, title, f"query_result(sort_desc({expression}))", models.VariableSort.DISABLED)
    return variable.regex(f'/{label}="(.*)"/')


def dashboard(name, variables, panels):
    link = boards.DashboardLink("gridmedian").type(models.DashboardLinkType.DASHBOARDS).tags(["gridmedian"])
    link.build().placement = None  # The SDK's default hides it in a menu.
    board = (
        boards.Dashboard(f"gridmedian: {name}")
        .uid(f"gridmedian-{name}")
        .tags(["gridmedian"])
        .refresh("5s")
        .time("now-15m", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(link.keep_time(True).include_vars(True))
        .with_variable(boards.DatasourceVariable("source").label("Source").type("prometheus"))
        .with_variable(label_variable("job", "Job", "gridmedian_shards", "job"))
    )
    for variable in variables:
        board.with_variable(variable)
    for panel_id, panel in enumerate(panels, 1):
        board.with_panel(panel.id(panel_id))
    return board.build()
