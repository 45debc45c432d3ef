"""``check_smoother`` passes sound smoothers, and names the rule that a broken one breaks."""

from functools import partial

import numpy as np
import pytest

import formulasmooth as fs
from formulasmooth._models.local.locpoly import TunableLocpoly
from formulasmooth._models.local.loess import TunableLoess
from formulasmooth._models.spline.model import TunableSpline
from formulasmooth._smoothing.knn import TunableKnn
from formulasmooth._smoothing.protocol import Smoother, Tunable
from formulasmooth._tools.contract import check_smoother


class Cauchy(Smoother):
    def __init__(self, x, weights, bandwidth):
        super().__init__(x, weights)
        self.bandwidth = bandwidth

    def kernel(self, at):
        return self.weights / (1 + ((at - self.points.T) / self.bandwidth) ** 2)

    def matrix(self, at):
        return self.kernel(at) / self.kernel(at).sum(axis=1, keepdims=True)


class TunableCauchy(Tunable):
    argument, smoother = "bandwidth", Cauchy

    def __init__(self, x, weights):
        self.x, self.weights = x, weights

    def at(self, value):
        return self.smoother(self.x, self.weights, value)

    def limits(self):
        return np.ptp(self.x) / 1000, np.ptp(self.x)


def tunable_with(**members):
    return type("Changed", (TunableCauchy,), members)


def smoother_with(**members):
    return tunable_with(smoother=type("Changed", (Cauchy,), members))


def sweep_with(part, change):
    def sweep(self, *args, **kwargs):
        out = Cauchy.sweep(self, *args, **kwargs)
        return out._replace(**{part: change(getattr(out, part))})

    return smoother_with(sweep=sweep)


SOUND = {
    "Cauchy": TunableCauchy,
    "Cauchy, as a refit": tunable_with(refits=True),
    "knn": TunableKnn,
    "locpoly": TunableLocpoly,
    "locpoly, cubic": partial(TunableLocpoly, degree=3, kernel="tricube"),
    "loess": TunableLoess,
    "loess, interpolated": partial(TunableLoess, surface="interpolate"),
    "smooth_spline": TunableSpline,
}
BROKEN = [
    ("limits", tunable_with(limits=lambda self: (0, 1))),
    ("matrix", smoother_with(matrix=lambda self, at: Cauchy.matrix(self, at).T)),
    ("matrix", smoother_with(matrix=lambda self, at: Cauchy.matrix(self, at) * np.nan)),
    ("block size", smoother_with(matrix=lambda self, at: self.kernel(at) / self.kernel(at).sum(axis=0))),
    ("sweep", sweep_with("values", lambda values: values + 1e-6)),
    (
        "several responses",
        sweep_with("values", lambda values: values[:, ::-1] if values.ndim == 2 else values),
    ),
    ("variance", sweep_with("variance", np.sqrt)),
    ("hat values", sweep_with("hat", np.sort)),
    ("weights", tunable_with(at=lambda self, value: Cauchy(self.x, self.weights**2, value))),
    ("weights", smoother_with(kernel=lambda self, at: Cauchy.kernel(self, at) / self.weights)),
    ("row order", tunable_with(at=lambda self, value: Cauchy(np.sort(self.x, axis=0), self.weights, value))),
    ("leave-one-out", smoother_with(leave_one_out=lambda self, y, residuals, hat: residuals)),
    ("leave-one-out", type("Changed", (TunableSpline,), {"refits": True})),
    (
        "several responses",
        smoother_with(
            leave_one_out=lambda self, y, e, hat: np.squeeze(e.reshape(len(e), -1)[:, ::-1].T / (1 - hat)).T
        ),
    ),
    ("score", tunable_with(score=lambda self, value, y: Tunable.score(self, 2 * value, y))),
    ("score", type("Changed", (TunableKnn,), {"scores": lambda self, values, y: np.ones((len(values), 4))})),
]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_smoother_passes(name):
    assert check_smoother(SOUND[name]) is None


@pytest.mark.parametrize(("rule", "method"), BROKEN)
def test_a_broken_smoother_is_told_the_rule(rule, method):
    with pytest.raises(fs.Error, match=f"breaks the '{rule}' rule"):
        check_smoother(method)


@pytest.mark.parametrize(
    "method", [Cauchy, "loess", TunableCauchy(np.ones((2, 1)), np.ones(2)), lambda x, weights: x]
)
def test_anything_but_a_tunable_class_is_refused(method):
    with pytest.raises(fs.Error, match="must be a subclass of fs.Tunable"):
        check_smoother(method)
