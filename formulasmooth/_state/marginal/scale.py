"""The scale that an estimate is on."""

import math
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Vector, one_of, require_memory
from formulasmooth._families import Family, JointFamily, Link
from formulasmooth._state.classifier import ClassPredictor, probability_limits
from formulasmooth._state.fit import FitState, RegressionState
from formulasmooth._state.marginal.left_side import left_side
from formulasmooth._state.marginal.sums import LEAST_SCORE
from formulasmooth._state.prediction import on_response_scale
from formulasmooth._state.quantities import PART_TYPES, Quantity

RATIOS = {"log": "ratios", "logit": "odds ratios", "cloglog": "hazard ratios"}  # by link
LOG_BASES = {"log2": 2, "log10": 10}


def _scale_of(state: RegressionState, link: Link, on_link: bool) -> str:
    """The name of the response as the formula has it, or of its mean's link."""
    response = str(state.design.response)
    if link.additive:
        return f"{state.method.estimand} of {response}" if state.method.estimand else response
    if state.design.response_levels and (variable := state.design.response_variable):
        response += f" = {variable.labels[1]}"
    estimand = state.method.estimand or ("probability" if state.family.is_proportion else "mean")
    return f"{link.name} of the {estimand} of {response}" if on_link else f"{estimand} of {response}"


class MeanScale:
    """What ``type`` asks of marginal means. By default the link is undone, and the left side is not."""

    classes: pd.Index | None = None  # if a mean has a value for each
    function: Any = None  # if there are several linear predictors, what gives the values from them
    cut_point_name = ""

    def __init__(self, state: RegressionState, type: str | None, family: Family | None = None) -> None:
        """``family`` has the link and the range of what is estimated, if they are not the fit's."""
        self.state, self.on_link, self.family = state, type == "link", family or state.family
        left = left_side(state) if type == "response" else None
        self.left = left if left and left.inverses else None
        self.name = self.left.response if self.left else _scale_of(state, self.family.link, self.on_link)

    def description(self) -> str:
        """The name, and the scale on which the means were taken if that is another."""
        link = self.family.link
        if self.left:
            return f"{self.name}, transformed back from {_scale_of(self.state, link, True)}"
        if self.on_link or link.additive:
            return self.name
        return f"{self.name}, transformed back from the {link.name} scale"

    def linearised(self, form: Any, rows: Matrix, offsets: Vector) -> tuple[Matrix, Vector]:
        """From the rows and offsets of a grid's cells, those of the quantities whose errors are found."""
        return rows, offsets

    def transformed(self, eta: Vector, error: Vector, multiple: Vector, index: pd.Index) -> list[Vector]:
        """A linear predictor, its error and the limits at this multiple of it, on this scale."""
        columns = {"fit": eta, "se": error, "lower": eta - multiple * error, "upper": eta + multiple * error}
        if not (self.on_link or self.family.is_linear):
            columns = on_response_scale(self.family, columns, index)
        return list((self.left.undone(columns, index) if self.left else columns).values())

    def ratios(self) -> tuple[float, str]:
        """The natural logarithm of the base to raise, and what the results are."""
        state = self.state
        link, response = self.family.link, state.design.parsed.response
        assert response
        if link.name in RATIOS:
            what = " of the ".join(filter(None, [RATIOS[link.name], state.method.estimand]))
            return 1.0, f"{what} of {response.name}, tested on the {link.name} scale"
        if not link.additive:
            raise Error(
                f"exponentiate=True turns differences of logarithms into ratios, but this fit has the "
                f"{link.name} link. Leave it out, or see differences of the mean with fs.slopes."
            )
        node = response.node
        function = node.value.removeprefix("np.") if node.kind == "call" else ""
        base = LOG_BASES.get(function, math.e)
        if function in ("log", "logb") and len(node.args) > 1:
            base = state.design.evaluator(state.call.table)(node.args[node.keywords[0] != "base"])
        what = "ratios, from" if function.startswith("log") else "exponentials of"
        return math.log(base), f"{what} differences in {response.name}"


class PartScale(MeanScale):
    """``MeanScale`` for a joint family. With ``on_link``, what ``type`` names stays under its own link."""

    def __init__(self, state: RegressionState, type: str | None, on_link: bool) -> None:
        family = cast(JointFamily, state.family)
        self.function = Quantity(family, type or "response")
        super().__init__(state, "link" if on_link else type, self.function.scale)
        kind = "overall" if type in (None, "response") else "conditional"
        self.what = f"{kind} mean" if family.zeros else ""
        if type == "zero":
            self.what = f"chance of {'a' if family.zeros == 'hurdle' else 'an extra'} zero"
        elif type == "dispersion":
            self.what = family.parameters[0].name
        elif type == "link" and family.is_truncated:
            self.what = "mean before truncation"
        if self.what and not self.left:
            self.name = f"{self.what} of {state.design.response}"
            self.name = f"{self.family.link.name} of the {self.name}" if self.on_link else self.name

    def linearised(self, form: Any, rows: Matrix, offsets: Vector) -> tuple[Matrix, Vector]:
        """Each linear predictor has been averaged on its own scale, and they are now combined."""
        values, slopes = self.function.linked(form.predictors(rows) + offsets.reshape(len(rows), -1))
        return form.tangents(rows, values, slopes[:, None])

    def ratios(self) -> tuple[float, str]:
        base, meaning = super().ratios()
        return base, meaning.replace(" of ", f" of the {self.what} of ", 1) if self.what else meaning


class ClassScale:
    """``MeanScale`` for a classifier: each class's probability, or the linear predictors.

    An ordinal fit's link scale is the latent one, ``x @ slopes`` less the mean of the cut-points.
    """

    cut_point_name = ""  # the scale of the cut-points, if there are any

    def __init__(self, state: FitState, type: str | None) -> None:
        self.predictor, self.on_link = cast(ClassPredictor, state.predictor), type == "link"
        self.function = self.predictor
        classes, link = self.predictor.labels.index("class"), self.predictor.link
        response, count = state.design.response, len(classes)
        self.weights: Matrix  # of the linear predictors, in each quantity on the link scale
        if link == "cumulative logit":
            self.link_name, shown = f"log odds of a higher class of {response}", None
            self.cut_point_name = f"log odds of a lower class of {response}"
            self.weights = np.full((1, count - 1), -1 / (count - 1))
        elif link == "identity":
            self.link_name, shown, self.weights = f"score of each class of {response}", classes, np.eye(count)
        else:
            self.link_name, shown = f"log odds of {response} against {classes[0]}", classes[1:]
            self.weights = np.eye(count)[1:, 1:] if link == "logit" else np.eye(count)[1:] - np.eye(1, count)
        self.classes = shown if self.on_link else classes
        self.name = self.link_name if self.on_link else f"probability of each class of {response}"

    def description(self) -> str:
        return self.name if self.on_link else f"{self.name}, transformed back from the {self.link_name}"

    def linearised(self, form: Any, rows: Matrix, offsets: Vector) -> tuple[Matrix, Vector]:
        """A probability is replaced by its tangent at the estimates, which is the delta method."""
        require_memory(4 * len(rows) * form.gradient_size, f"A grid of {len(rows):,} cells", "Name fewer.")
        eta, predictor = form.predictors(rows) + form.constants, self.predictor
        if not self.on_link:
            eta[form.undetermined(rows)] = np.nan
            values, weights = predictor.values(eta), predictor.jacobian(eta)
        elif predictor.separated:
            raise Error(
                f"There is separation among the classes, so the {self.link_name} have no finite estimate. "
                "fs.slopes, and fs.means without type=, give probabilities."
            )
        elif (eta < LEAST_SCORE / 2).any():
            remedy = "Leave out type= and exponentiate= to get probabilities, or fit without that class."
            raise Error(f"A class with a prior of 0 has no finite log odds. {remedy}")
        else:
            values, weights = eta @ self.weights.T, self.weights[None]
        return form.tangents(rows, values, weights)

    def transformed(self, eta: Vector, error: Vector, multiple: Vector, index: pd.Index) -> list[Vector]:
        if self.on_link:
            return [eta, error, eta - multiple * error, eta + multiple * error]
        shape = -1, len(self.predictor.labels.classes)
        limits = probability_limits(eta.reshape(shape), (multiple * error).reshape(shape))
        return [eta, error, *map(np.ravel, limits)]

    def ratios(self) -> tuple[float, str]:
        if self.predictor.link == "identity":
            raise Error(
                "exponentiate=True turns differences of log odds into odds ratios, but this classifier "
                "smooths the indicators of the classes. Leave it out to compare probabilities."
            )
        return 1.0, f"odds ratios, from differences in the {self.link_name}"


def mean_scale(state: FitState, type: str | None, on_link: bool = False) -> MeanScale | ClassScale:
    """The scale that the argument ``type`` of ``means`` asks for, or its link's."""
    joint, regression = state.family.is_joint, cast(RegressionState, state)
    one_of("type", type, (None, "response", "link", *(PART_TYPES if joint else ())))
    if joint:
        return PartScale(regression, type, on_link)
    type = "link" if on_link else type
    return ClassScale(state, type) if state.predictor.labels else MeanScale(regression, type)


def read_part(state: FitState, type: str | None) -> str | None:
    """The argument ``type`` of ``contrasts`` and ``slopes``, which only picks a part."""
    if type == "response" or (type is not None and not state.family.is_joint):
        raise Error(
            f"Here type= only picks one part of a fit that has several, so leave out type={type!r}. Use "
            "exponentiate= in fs.contrasts for ratios, and fs.slopes for differences of the mean."
        )
    return one_of("type", type, (None, "link", *PART_TYPES))
