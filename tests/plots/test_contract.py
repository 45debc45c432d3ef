import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import formulasmooth as fs

PANELS = {
    "fit": 1,
    "terms": 1,
    "diagnostics": 4,
    "qq": 1,
    "leverage": 1,
    "weights": 1,
    "matrix": 1,
    "tuning": 1,
    "path": 1,
}
# Each would fail to draw as mathtext.
NAMES = {"x": "_x $^$", "z": "z $_$", "y": "$y^$", "g": "_g $^$"}


@pytest.fixture
def odd(data):
    data["g"] = data.g.map({"a": "_a", "b": "$b^$", "c": "c"})
    return data.rename(columns=NAMES).rename(index="$^{}^$".format)


def spelt(formula):
    return formula.format(**{key: f"`{name}`" for key, name in NAMES.items()})


@pytest.mark.parametrize("kind", PANELS)
def test_plot_draws_literal_names_on_the_given_axes_and_changes_nothing_else(kind, odd):
    fit, before, style = fs.ridge(spelt("{y} ~ {x} * {g}"), odd), odd.copy(), matplotlib.rcParams.copy()
    axes = Figure().subplots(1, PANELS[kind])
    assert list(np.ravel(fit.plot(kind, ax=axes))) == list(np.ravel(axes))
    np.ravel(axes)[0].figure.draw_without_rendering()
    assert not pyplot.get_fignums() and odd.equals(before)
    assert matplotlib.rcParams.copy() == style


@pytest.mark.parametrize(
    ("model", "formula", "shown"),
    [
        (fs.lm, "{y} ~ {x} + {g}", {"_a", "$b^$", NAMES["g"], NAMES["x"], NAMES["y"]}),
        (fs.lm, "{y} ~ {g}", {"_a", "$b^$", NAMES["g"]}),
        (fs.lm, "{y} ~ {x} + {z}", {NAMES["y"], NAMES["z"]}),
        (lambda *given: fs.classify(*given, method="lda"), "{g} ~ {x} + {z}", {"_a", "$b^$", NAMES["g"]}),
        (fs.density, "~ {x}", {NAMES["x"]}),
    ],
)
def test_names_and_levels_appear_as_typed(model, formula, shown, odd, read):
    ax = model(spelt(formula), odd).plot()
    ax.figure.draw_without_rendering()
    assert shown <= {text.get_text() for text in read.texts(ax)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "residual"}, "no plot of kind 'residual'. Choose from 'fit', 'terms', 'diagnostics'"),
        ({"kind": "path"}, "no plot of kind 'path'.*'matrix', 'tuning'.$"),
        ({"kind": "tuning"}, "not chosen by one"),
        ({"colour": "red"}, "no option 'colour'.*color"),
        ({"color": "reddish"}, "not a colour"),
        ({"interval": "prediction"}, "surface has no band"),
        ({"x": "x", "at": {"z": "high"}}, "held numbers"),
        ({"interval": "wide"}, "interval='wide' is not known"),
        ({"level": 95}, "between 0 and 1"),
        ({"x": "u"}, "'u', which is not a predictor column.*x, z"),
        ({"x": "x", "at": {"x": 1}}, "at most once"),
        ({"at": {"z": [1, 2]}}, "one value for each column"),
        ({"ax": "left"}, "must be a matplotlib Axes"),
        ({"kind": "diagnostics", "ax": Figure().subplots()}, "4 panels, and ax holds 1"),
        ({"kind": "weights", "at": 3}, "which column"),
    ],
)
def test_bad_request_is_refused_and_leaves_no_figure(arguments, message, data):
    with pytest.raises(fs.Error, match=message):
        fs.knn("y ~ x + z", data, k=5).plot(**arguments)
    assert not pyplot.get_fignums()


def test_other_results_list_only_their_own_kinds(data):
    density, qda = fs.density("~ x", data), fs.classify("g ~ x", data, method="qda")
    for fit, kinds in (density, "'fit'"), (qda, "'fit', 'means'"):
        with pytest.raises(fs.Error, match=rf"Choose from {kinds}\.$"):
            fit.plot("diagnostics")
