"""The charts of a report."""

from tracker.reports import charts


def list_figure_labels(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_etdrs_chart_labels_outside_area_only_if_nonzero(monkeypatch):
    monkeypatch.setattr(charts, "_encode_png", list_figure_labels)
    grid_areas_mm2 = [0.1] + [0] * 8
    grid_changes_mm2 = [0] * 9
    labels = charts.plot_etdrs_grid("left", [*grid_areas_mm2, 2.5], [*grid_changes_mm2, 0.875])
    assert labels[9:12] == ["outside", "2.500", "+0.875"]
    assert "outside" not in charts.plot_etdrs_grid("left", [*grid_areas_mm2, 0], None)
