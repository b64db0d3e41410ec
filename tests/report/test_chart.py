import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seatrial.charts.curve import binned
from seatrial.charts.layout import HEIGHT, WIDTH
from seatrial.report.plots import by_step


def plotted(**losses):
    lines = {name: binned(np.arange(1, len(y) + 1), np.array(y, dtype=float)) for name, y in losses.items()}
    return by_step("Loss", "loss", lines)


def points(path):
    return np.array(path[1:].replace("-", " -").split(), dtype=int).reshape(-1, 2).cumsum(axis=0)


def test_a_point_lies_at_the_labels_of_its_values():
    chart = plotted(a=[3, 1, 2])
    x, y = ({label: place for place, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert points(chart.lines[0].path).tolist() == [[x["1"], y["3"]], [x["2"], y["1"]], [x["3"], y["2"]]]
    assert (x["1"], x["3"], y["3"], y["1"]) == (0, WIDTH, 0, HEIGHT)


def test_a_diverging_run_gets_a_log_scale():
    chart = plotted(a=[1, 1], b=[1, 1e4])
    assert (chart.y_title, [label for _, label in chart.y_ticks]) == (
        "loss, log scale",
        ["1", "10", "100", "1,000", "10,000"],
    )


def test_hovering_shows_only_the_runs_that_reached_the_step():
    chart = plotted(long=[3, 2.5, 2], none=[], short=[4])
    assert [strip.text for strip in chart.strips] == [
        "step: 1\nlong: 3\nshort: 4",
        "step: 2\nlong: 2.5",
        "step: 3\nlong: 2",
    ]
    assert [line.style for line in chart.lines] == [0, 2]


def test_hovering_over_a_spike_shows_it_wherever_it_falls():
    for step in range(5_000, 5_300, 50):
        losses = [1.0] * 10_000
        losses[step] = 50.0
        assert any("(1 to 50)" in strip.text for strip in plotted(a=losses).strips), step


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4))
@example([0.0])
@example([-1.7e308, 1.7e308])
@example([5e-324, 1.0])
@example([2.0, 2.00000001])
def test_any_losses_stay_inside_the_chart_under_labels_that_differ(losses):
    chart = plotted(a=losses)
    drawn, labels = points(chart.lines[0].path), [label for _, label in chart.y_ticks]
    assert (drawn >= 0).all() and (drawn <= [WIDTH, HEIGHT]).all()
    assert 2 <= len(set(labels)) == len(labels) <= 8
    assert sum(strip.percent for strip in chart.strips) == pytest.approx(100)
