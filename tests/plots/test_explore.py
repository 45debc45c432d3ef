import gc

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.backend_bases import MouseButton, MouseEvent
from numpy.testing import assert_allclose

import formulasmooth as fs


@pytest.fixture(autouse=True)
def no_rendering(monkeypatch):
    """Without a window, a request to draw later draws at once."""
    monkeypatch.setattr("matplotlib.backend_bases.FigureCanvasBase.draw_idle", lambda canvas: None)


def send(ax, name, place, button=MouseButton.LEFT):
    canvas = ax.figure.canvas
    canvas.callbacks.process(name, MouseEvent(name, canvas, *ax.transData.transform(place), button))


def drag(ax, start, *path, button=MouseButton.LEFT):
    send(ax, "button_press_event", start, button)
    for place in path:
        send(ax, "motion_notify_event", place, button)
    send(ax, "button_release_event", (start, *path)[-1], button)


@pytest.fixture
def few(data):
    return data.head(12)


def test_dragging_refits_and_redraws_the_curve_numbers_and_hat_values(few, read):
    original = few.copy()
    view = fs.explore(fs.lm("y ~ x", few))
    limits = view.ax.axis()
    drag(view.ax, few.loc[4, ["x", "y"]], (3, 5), (6.2, 6))
    send(view.ax, "motion_notify_event", (2, 5))  # after the release, this must move nothing
    moved = original.copy()
    moved.loc[4, ["x", "y"]] = 6.2, 6
    expected = fs.lm("y ~ x", moved)
    ((x, y),) = read.curves(view.ax)
    assert_allclose(view.fit.coef, expected.coef)
    assert_allclose(y, expected.predict({"x": x}))
    assert_allclose(read.marks(view.hat_ax, "hat")[0].get_offsets().T, [moved.x, expected.hatvalues])
    assert f"{expected.coef['x']:.4g}" in read.marks(view.ax, "numbers")[0].get_text()
    assert few.equals(original) and view.ax.axis() == limits


def test_click_adds_a_point_and_right_click_removes_one(few):
    view = fs.explore(fs.lm("y ~ x", few, weights=few.t.to_numpy()))
    drag(view.ax, (0.5, 4))
    assert_allclose(view.data.loc[12, ["x", "y"]], [0.5, 4])
    drag(view.ax, few.loc[2, ["x", "y"]], button=MouseButton.RIGHT)
    drag(view.ax, (0.5, 5), button=MouseButton.RIGHT)  # on empty space
    assert list(view.fit.fitted.index) == [0, 1, *range(3, 13)]
    assert_allclose(view.data["(weights)"].iloc[:-1], few.t.drop(2))


def test_plot_answers_the_mouse_when_no_reference_is_kept(few, read):
    ax = fs.explore(fs.loess("y ~ x", few, span=1)).ax
    gc.collect()
    drag(ax, (0.5, 4))
    assert read.rows(ax).shape == (2, 13)


def test_toolbar_modes_leave_the_points_alone(few):
    view = fs.explore(fs.lm("y ~ x", few))
    view.ax.figure.canvas.widgetlock(object())
    drag(view.ax, (0.5, 4))
    assert view.fit.nobs == 12


def test_transformed_response_and_dates_follow_the_mouse(few):
    few = few.assign(day=pd.date_range("2022-01-01", periods=12))
    view = fs.explore(fs.lm("log(y) ~ day", few))
    day = dates.date2num(few.day[3])
    drag(view.ax, (day, np.log(few.y[3])), (day + 0.5, 1.6))
    assert abs(view.data.day[3] - pd.Timestamp("2022-01-04 12:00")) < pd.Timedelta("1s")
    assert (view.fit.fitted + view.fit.residuals)[3] == pytest.approx(1.6)


def test_binary_response_snaps_to_zero_or_one(data):
    view = fs.explore(fs.glm("high ~ x", data))
    drag(view.ax, (5, 0.7))
    assert view.data["high"].iloc[-1] == 1 and view.fit.nobs == 91


@pytest.mark.parametrize(("family", "placed"), [("negative_binomial", 3), ("quasipoisson", 2.7)])
def test_only_a_family_of_whole_counts_rounds_the_response(family, placed):
    view = fs.explore(fs.glm("y ~ x", {"x": np.arange(8.0), "y": [0, 9, 1, 14, 0, 22, 30, 4]}, family))
    drag(view.ax, (3.5, 2.7))
    assert view.data["y"].iloc[-1] == pytest.approx(placed, abs=0.1) and view.fit.family == family


def test_edit_that_cannot_be_fitted_is_refused_on_the_plot(few, read):
    fit = fs.lm("y ~ log(x - 1)", few)
    view = fs.explore(fit)
    drag(view.ax, (0.5, 4))
    assert view.fit is fit and len(view.data) == 12
    assert read.marks(view.ax, "message")[0].get_text().startswith("Not changed")


def test_fits_without_a_place_for_each_row_are_refused(data):
    refusals = {
        "exactly one numeric": fs.lm("y ~ x + z", data),
        "an offset": fs.lm("y ~ x + offset(z)", data),
        "takes a regression": fs.density("~ x", data),
        "at most 2,000 rows": fs.lm("y ~ x", pd.concat([data] * 30)),
    }
    for message, fit in refusals.items():
        with pytest.raises(fs.Error, match=message):
            fs.explore(fit)
