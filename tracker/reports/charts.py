"""Plot the trend of exudate area and clinical values, and the area in each ETDRS field."""

import datetime as dt
import io
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, Wedge
from matplotlib.ticker import MaxNLocator
from PIL import Image

from tracker import formatting
from tracker.parsers.clinical import QUANTITIES
from tracker.records import ClinicalValue, Note, Side, Visit

TEXT_COLOUR = "#1c2733"
MUTED_COLOUR = "#66717d"
AREA_COLOUR = "#e8b84a"
GAIN_COLOUR = "#9c009c"
LOSS_COLOUR = "#0b6e99"
UNOBSERVED_COLOUR = "#e3e6ea"
DPI = 170
MIN_FULL_SCALE_MM2 = 0.05  # of the area axis, and of the shading of the grid

MAX_VALUE_PANELS = 4
TREATMENT_MARKERS = {"injection": "I", "laser": "L", "surgery": "S", "systemic": "Sy", None: "T"}
TREATMENT_LOOKBACK = dt.timedelta(days=183)  # before the first plotted date
_TREND_WIDTH_INCHES = 9.0
_AREA_PANEL_INCHES = 1.15
_VALUE_PANEL_INCHES = 0.55
_PANEL_TITLE_INCHES = 0.22
_TIME_AXIS_INCHES = 0.3
_MIN_TICK_SPACING = 0.11  # as a fraction of the time axis
_LATIN_RANGE_END = "\u0250"  # the first code point after Latin Extended-B

# Of the centre, inner and outer rings, in chart units. The rings are equally wide, not to scale.
_RING_RADII = (0.8, 1.92, 3.04)


class TrendChart(NamedTuple):
    """A trend chart, and the sentences that explain its markers."""

    png: bytes
    legend: str


class _FieldShape(NamedTuple):
    patch: Patch
    label_x: float
    label_y: float


def plot_trend(
    history: Sequence[Visit], values: Sequence[ClinicalValue], treatments: Sequence[Note]
) -> TrendChart | None:
    """Plot exudate area and clinical values in panels that share a time axis.

    Parameters
    ----------
    history
        One eye's visits, oldest first.
    values
        The clinical values that apply to the eye, oldest first.
    treatments
        The treatments to mark.

    Returns
    -------
    TrendChart or None
        None if there is no panel. A series needs two different dates to get one.
    """
    value_series = _select_value_series(values)
    visits = [visit for visit in history if visit.area_mm2 is not None]
    if not _has_multiple_dates(visits):
        visits = []
    panel_heights_inches = [_VALUE_PANEL_INCHES] * len(value_series)
    if visits:
        panel_heights_inches.insert(0, _AREA_PANEL_INCHES)
    if not panel_heights_inches:
        return None

    figure, panels = _create_trend_figure(panel_heights_inches)
    legend = []
    value_panels = panels
    if visits:
        area_panel, *value_panels = panels
        legend += _plot_area_panel(area_panel, visits)
    plotted_dates = [visit.date for visit in visits]
    for axes, series in zip(value_panels, value_series, strict=True):
        _plot_value_panel(axes, series)
        plotted_dates += [value.date for value in series]

    start_date = min(plotted_dates) - TREATMENT_LOOKBACK
    recent_treatments = [note for note in treatments if note.date >= start_date]
    plotted_dates += [note.date for note in recent_treatments]
    _configure_time_axis(panels, plotted_dates)
    if recent_treatments:
        legend.append(_mark_treatments(panels, recent_treatments))
    return TrendChart(_encode_png(figure), " ".join(legend))


def plot_etdrs_grid(
    side: Side, areas_mm2: Sequence[float | None], changes_mm2: Sequence[float | None] | None
) -> bytes:
    """Plot the exudate area and its change in each ETDRS field, and return a PNG.

    Parameters
    ----------
    side
        The eye. The chart is oriented like the photograph: nasal is on the right in a right eye.
    areas_mm2
        The area in each of `FIELDS`, or None for a field that was not observed.
    changes_mm2
        The net change in each of `FIELDS`, if there is an earlier visit.
    """
    figure = Figure((3.2, 2.9), DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    nasal_degrees = 0 if side == "right" else 180
    temporal_degrees = 180 - nasal_degrees
    *grid_areas_mm2, outside_area_mm2 = areas_mm2
    *grid_changes_mm2, outside_change_mm2 = changes_mm2 or [None] * len(areas_mm2)
    full_scale_mm2 = max(MIN_FULL_SCALE_MM2, *(area_mm2 or 0 for area_mm2 in grid_areas_mm2))

    shapes = _build_field_shapes(nasal_degrees, temporal_degrees)
    for shape, area_mm2, change_mm2 in zip(shapes, grid_areas_mm2, grid_changes_mm2, strict=True):
        fill_colour = _get_field_colour(area_mm2, full_scale_mm2)
        shape.patch.set(facecolor=fill_colour, edgecolor=MUTED_COLOUR, linewidth=0.7)
        axes.add_patch(shape.patch)
        _label_field(axes, shape.label_x, shape.label_y, area_mm2, change_mm2)

    if outside_area_mm2 or outside_change_mm2:
        axes.text(2.85, 2.88, "outside", ha="center", va="center", fontsize=8, color=MUTED_COLOUR)
        _label_field(axes, 2.9, 2.3, outside_area_mm2, outside_change_mm2)
    for label, degrees in (("nasal", nasal_degrees), ("temporal", temporal_degrees)):
        x = 3.28 * np.cos(np.radians(degrees))
        axes.text(
            x, 0, label, rotation=90, ha="center", va="center", fontsize=8, color=MUTED_COLOUR
        )
    axes.set(xlim=(-3.5, 3.5), ylim=(-3.1, 3.1), aspect="equal")
    axes.set_axis_off()
    return _encode_png(figure)


def _encode_png(figure: Figure) -> bytes:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _has_multiple_dates(series: Sequence[Visit | ClinicalValue]) -> bool:
    return len({point.date for point in series}) > 1


def _select_value_series(values: Sequence[ClinicalValue]) -> list[list[ClinicalValue]]:
    """Group values by name and unit, and return the series to plot, standard quantities first."""
    ranks = {name: rank for rank, name in enumerate(QUANTITIES)}
    series_by_quantity: dict[tuple[str, str], list[ClinicalValue]] = {}
    for value in sorted(values, key=lambda value: ranks.get(value.name, len(ranks))):
        series_by_quantity.setdefault((value.name, value.unit), []).append(value)
    plottable = [series for series in series_by_quantity.values() if _has_multiple_dates(series)]
    return plottable[:MAX_VALUE_PANELS]


def _create_trend_figure(panel_heights_inches: list[float]) -> tuple[Figure, list[Axes]]:
    panel_count = len(panel_heights_inches)
    height_inches = (
        sum(panel_heights_inches) + _PANEL_TITLE_INCHES * panel_count + _TIME_AXIS_INCHES
    )
    figure = Figure((_TREND_WIDTH_INCHES, height_inches), DPI)
    layout = {
        "top": 1 - _PANEL_TITLE_INCHES / height_inches,
        "bottom": _TIME_AXIS_INCHES / height_inches,
        "hspace": _PANEL_TITLE_INCHES / np.mean(panel_heights_inches),
        "left": 0.055,
        "right": 0.985,
    }
    axes_grid = figure.subplots(
        panel_count,
        sharex=True,
        squeeze=False,
        height_ratios=panel_heights_inches,
        gridspec_kw=layout,
    )
    return figure, list(axes_grid[:, 0])


def _set_panel_title(axes: Axes, title: str) -> None:
    font = {"fontsize": 8.5, "fontweight": "bold", "color": TEXT_COLOUR}
    axes.set_title(title, font, loc="left", pad=3, parse_math=False)


def _plot_area_panel(axes: Axes, visits: list[Visit]) -> list[str]:
    """Plot the exudate area at each visit, and return the legend sentences that this needs."""
    days = dates.date2num([visit.date for visit in visits])
    areas_mm2 = [visit.area_mm2 or 0.0 for visit in visits]
    face_colours = ["white" if visit.is_partly_unobserved else TEXT_COLOUR for visit in visits]
    axes.fill_between(days, areas_mm2, color=AREA_COLOUR, alpha=0.35, linewidth=0)
    axes.plot(days, areas_mm2, color=TEXT_COLOUR, linewidth=1.3)
    axes.scatter(
        days,
        areas_mm2,
        s=20,
        facecolors=face_colours,
        edgecolors=TEXT_COLOUR,
        zorder=3,
        clip_on=False,
    )
    axes.set_ylim(0, 1.25 * max(MIN_FULL_SCALE_MM2, *areas_mm2))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    _set_panel_title(axes, "Exudate area (mm²)")

    has_camera_change = False
    for before, after in pairwise(visits):
        if before.camera != after.camera:
            has_camera_change = True
            midpoint_day = float(np.mean(dates.date2num([before.date, after.date])))
            axes.axvline(midpoint_day, color=TEXT_COLOUR, linestyle=":", linewidth=1)

    legend = []
    if any(visit.is_partly_unobserved for visit in visits):
        legend.append("Hollow points count lesions out of view as last seen.")
    if has_camera_change:
        legend.append("A dotted line is a change of camera.")
    return legend


def _plot_value_panel(axes: Axes, series: list[ClinicalValue]) -> None:
    days = dates.date2num([point.date for point in series])
    values = [point.value for point in series]
    axes.plot(days, values, "o-", color=MUTED_COLOUR, linewidth=1, markersize=3)
    axes.margins(y=0.25)
    axes.yaxis.set_major_locator(MaxNLocator(3))

    name = series[0].name
    unit_label = series[0].unit
    if name == "acuity":
        axes.invert_yaxis()
        unit_label += "; up is better"
    elif name == "bp":
        unit_label += "; systolic"
    title = f"{formatting.format_value_name(name)} ({unit_label})"
    # Only Latin characters are certain to be in the font.
    escaped_title = formatting.escape_control_characters(
        title, lambda character: character < _LATIN_RANGE_END
    )
    _set_panel_title(axes, escaped_title)


def _configure_time_axis(panels: Sequence[Axes], plotted_dates: list[dt.date]) -> None:
    """Set the shared limits, and put a tick at each plotted date whose label has room."""
    days = np.unique(dates.date2num(plotted_dates))
    margin_days = max(0.05 * np.ptp(days), 2)
    min_spacing_days = _MIN_TICK_SPACING * (np.ptp(days) + 2 * margin_days)
    ticks = [days[-1]]
    for day in reversed(days):
        if ticks[-1] - day > min_spacing_days:
            ticks.append(day)

    bottom_panel = panels[-1]
    bottom_panel.set_xlim(days[0] - margin_days, days[-1] + margin_days)
    bottom_panel.set_xticks(ticks, [f"{dates.num2date(day):%Y-%m-%d}" for day in ticks])
    for axes in panels:
        axes.tick_params(labelsize=7.5, colors=TEXT_COLOUR)
        axes.spines[["top", "right"]].set_visible(False)


def _mark_treatments(panels: Sequence[Axes], treatments: list[Note]) -> str:
    """Draw a labelled vertical line at each treatment, and return the legend sentence."""
    top_panel = panels[0]
    for note in treatments:
        day = float(dates.date2num(note.date))
        for axes in panels:
            line_top = 0.84 if axes is top_panel else 1  # leaves room for the marker
            axes.axvline(day, 0, line_top, color=MUTED_COLOUR, linestyle="--", linewidth=0.6)
        top_panel.text(
            day,
            0.87,
            TREATMENT_MARKERS[note.kind],
            transform=top_panel.get_xaxis_transform(),
            ha="center",
            fontsize=7.5,
        )
    kinds = dict.fromkeys(note.kind for note in treatments)
    markers = ", ".join(f"{TREATMENT_MARKERS[kind]} {kind or 'other'}" for kind in kinds)
    return f"Dashed lines are treatments: {markers}."


def _build_field_shapes(nasal_degrees: int, temporal_degrees: int) -> list[_FieldShape]:
    """Return the shapes of the nine ETDRS fields, in the order of `FIELDS`."""
    shapes = [_FieldShape(Circle((0, 0), _RING_RADII[0]), 0, 0)]
    for inner_radius, outer_radius in pairwise(_RING_RADII):
        ring_width = outer_radius - inner_radius
        label_radius = (outer_radius + inner_radius) / 2
        for degrees in (90, nasal_degrees, 270, temporal_degrees):
            wedge = Wedge((0, 0), outer_radius, degrees - 45, degrees + 45, width=ring_width)
            label_x = label_radius * np.cos(np.radians(degrees))
            label_y = label_radius * np.sin(np.radians(degrees))
            shapes.append(_FieldShape(wedge, label_x, label_y))
    return shapes


def _get_field_colour(area_mm2: float | None, full_scale_mm2: float) -> str | tuple[str, float]:
    if area_mm2 is None:
        return UNOBSERVED_COLOUR
    if area_mm2 == 0:
        return "white"
    opacity = 0.2 + 0.7 * area_mm2 / full_scale_mm2
    return AREA_COLOUR, opacity


def _label_field(
    axes: Axes, x: float, y: float, area_mm2: float | None, change_mm2: float | None
) -> None:
    """Write a field's area, and below it any change, centred on (x, y)."""
    if area_mm2 is None:
        area_text = "unseen"
    elif area_mm2 == 0:
        area_text = "0"
    else:
        area_text = formatting.format_area(area_mm2)
    lines = [(area_text, TEXT_COLOUR)]

    rounded_change_mm2 = round(change_mm2 or 0, 3)
    if rounded_change_mm2:
        change_text = f"{rounded_change_mm2:+.3f}".replace("-", "−")
        lines.append((change_text, GAIN_COLOUR if rounded_change_mm2 > 0 else LOSS_COLOUR))

    line_height = 0.38
    for row, (text, colour) in enumerate(lines):
        y_offset = line_height / 2 * (len(lines) - 1) - line_height * row
        axes.text(x, y + y_offset, text, ha="center", va="center", fontsize=8 - row, color=colour)
