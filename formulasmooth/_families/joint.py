"""A family all of whose parameters are estimated together, each with a linear predictor of its own.

The linear predictors are those of the mean, of each of the family's ``parameters``, and of any zero part.
That is the logit of the chance of a zero that does not come from the family (Lambert 1992; Mullahy 1986).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from formulasmooth._base import Error, Mask, Matrix, Vector
from formulasmooth._families.density import Density, Distribution, log_chances
from formulasmooth._families.family import Family

VAST_MEAN, VAST_PARAMETER = 200.0, 60.0  # logarithms at which every power that a density takes is finite
TYPICAL = 0.5  # every continuous family can have this response, so it stands in for a zero that plays no part
STEP = 1e-4  # of a central difference in a parameter's linear predictor
OF_THE_BASE = "name", "r_name", "links", "safe_link", "least", "most", "range_rule", "parameters", "is_count"
TINY = 1e-150  # in place of a chance or an information of 0


@dataclass(frozen=True)
class JointFamily(Family):
    """``base`` with its link, and perhaps with extra zeros or a hurdle."""

    base: Family
    zeros: str = ""  # "zero", "hurdle" or neither
    values: Mapping[str, float] = field(default_factory=dict)  # of the constants, once they are estimated
    estimated: int = 0  # the number of those that were not given

    is_joint, known_dispersion, is_exponential = True, True, False

    def __post_init__(self) -> None:
        """It has the names and the range of its base, but that zeros may be added."""
        for name in OF_THE_BASE:
            object.__setattr__(self, name, getattr(self.base, name))
        object.__setattr__(self, "excludes_zero", self.base.excludes_zero and not self.zeros)

    @property
    def constants(self) -> Mapping[str, float]:
        return self.values

    @property
    def given(self) -> dict[str, float]:
        return self.base.given

    @property
    def scale(self) -> float:
        """The dispersion, if the base has one and it is constant and finite, and otherwise 1."""
        first = self.values.get(self.parameters[0].name) if self.parameters else None
        return 1.0 if not first or np.isinf(first) else self.base.dispersion(first)

    @property
    def extra_parameters(self) -> int:
        return self.estimated

    @property
    def is_truncated(self) -> bool:
        """Whether a hurdle takes away zeros that the base would have."""
        return self.zeros == "hurdle" and not self.base.excludes_zero

    @property
    def is_mixture(self) -> bool:
        """Whether a zero may come from the zero part or from the base."""
        return self.zeros == "zero" and not self.base.excludes_zero

    def scale_of(self, part: str) -> str:
        """What the linear predictor of "zero", of "dispersion" or else of the mean measures."""
        if part == "zero":
            return f"logit of the chance of {'a' if self.zeros == 'hurdle' else 'an extra'} zero"
        return f"log of {self.parameters[0].name}" if part else f"{self.link.name} scale"

    def impossible(self, y: Vector) -> Mask:
        return self.base.impossible(y) & ((y != 0) | (not self.zeros))

    def informs(self, y: Vector) -> Mask:
        """The rows that say anything of the base. Behind a hurdle, a zero does not."""
        return (y != 0) | (self.is_mixture or not self.zeros)

    def held(self, eta: Sequence[Vector], below: bool = True) -> list[Vector]:
        """The linear predictors, kept from overflow where separation takes them far beyond any effect."""
        out = list(eta)
        if self.zeros and self.link.multiplicative:
            out[0] = out[0].clip(-VAST_MEAN if below else None, VAST_MEAN)
        if self.parameters and self.parameters[0].has_limit:
            out[1] = out[1].clip(-VAST_PARAMETER, VAST_PARAMETER)
        return out

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        if not self.zeros:
            return self._of_base(y, eta)
        is_zero, mixed = y == 0, self.is_mixture
        own = self._of_base(y + TYPICAL * is_zero if self.base.excludes_zero else y, eta[:-1])
        if self.is_truncated:
            own = truncated(own, self._of_base(np.zeros(len(y)), eta[:-1]))
        return with_zeros(own, is_zero, eta[-1], mixed)

    def _of_base(self, y: Vector, eta: Sequence[Vector]) -> Density:
        """The base's density, carried from the link in which it is written to the fit's own."""
        written, (mean, *others) = self.base.density_link, self.held(eta, below=self.is_truncated)
        if isinstance(self.link, type(written)):
            return self.base.log_density(y, mean, *others)
        at = np.where(self.base.outside(mean), np.nan, written.predictor(self.link.mean(mean)))
        own, theirs = self.link.slopes(mean), written.slopes(at)
        slope = own[0] / theirs[0]
        curvature = (own[1] - theirs[1] * slope**2) / theirs[0]
        return self.base.log_density(y, at, *others).through(0, slope, curvature)

    def arguments(self, eta: Sequence[Vector]) -> list[Vector]:
        """The base's mean, and then the value of each of its parameters."""
        eta = self.held(eta)
        pairs = zip(self.parameters, eta[1:], strict=False)
        values: list[Any] = [self.given.get(own.name, own.value(at)) for own, at in pairs]
        return [self.mean(eta[0]), *values]

    def log_share(self, eta: Sequence[Vector], overall: bool = True) -> tuple[Vector, Matrix]:
        """The logarithm of the mean over the base's, and its (K, n) gradient.

        Unless it is the ``overall`` mean, it is that of the rows which the zero part leaves to the family.
        """
        log, gradient = np.zeros(len(eta[0])), np.zeros((len(eta), len(eta[0])))
        if self.is_truncated:
            at_zero = self._of_base(np.zeros(len(log)), eta[:-1])
            odds = np.exp(at_zero.log) / -np.expm1(at_zero.log)
            log, gradient[:-1] = np.log1p(odds), odds * at_zero.score
        if self.zeros and overall:
            log_extra, log_rest = log_chances(eta[-1])
            log, gradient[-1] = log + log_rest, -np.exp(log_extra)
        return log, gradient

    def overall_mean(self, eta: Sequence[Vector]) -> Vector:
        """The mean of the response, its zeros included."""
        return self.mean(self.held(eta)[0]) * np.exp(self.log_share(eta)[0])

    def total_variance(self, eta: Sequence[Vector]) -> Vector:
        """The variance of the response."""
        (mu, *values), share = self.arguments(eta), np.exp(self.log_share(eta)[0])
        return share * (self.base.spread(mu, *values) + (1 - share) * mu**2)

    def weights(self, eta: Sequence[Vector]) -> Vector:
        """The expected information about the mean's linear predictor, were there no zero part."""
        return self.slope(self.held(eta)[0]) ** 2 * self.base.mean_information(*self.arguments(eta))

    def expected_information(self, eta: Sequence[Vector], every_part: bool = True) -> Matrix:
        """That about the mean, the first parameter and the zero part, with shape (K, K, n).

        The parameter's is from the variance alone, as in a double generalised linear model (Smyth 1989).
        """
        out = np.zeros((len(eta), len(eta), len(eta[0])))
        out[0, 0] = self.weights(eta)
        if not every_part:
            return out
        if self.parameters:
            up, down = (self.arguments([eta[0], eta[1] + step, *eta[2:]]) for step in (STEP, -STEP))
            out[1, 1] = (np.log(self.base.spread(*up) / self.base.spread(*down)) / (2 * STEP)) ** 2 / 2
        if not self.zeros:
            return out
        # The rows say whether the response is zero and, if it is not, what it is.
        (log_extra, log_some), slopes = log_chances(eta[-1]), np.zeros(out.shape[1:])
        slopes[-1] = -np.exp(log_extra)
        if not self.base.excludes_zero:
            at_zero = self._of_base(np.zeros(len(eta[0])), eta[:-1])
            odds, score = np.exp(at_zero.log) / np.maximum(-np.expm1(at_zero.log), TINY), at_zero.score
            out[:-1, :-1] = (1 + odds) * (out[:-1, :-1] - odds * score * score[:, None])
            out[0, 0] = np.maximum(out[0, 0], TINY)
            if self.parameters:  # neither rounding nor that approximation may make it indefinite
                least = out[0, 1] ** 2 / np.where(out[0, 0] > TINY, out[0, 0], np.inf)
                out[1, 1] = np.maximum(out[1, 1], least)
            if not self.is_truncated:
                log_some, slopes[:-1] = log_some - np.log1p(odds), -odds * score
        out += slopes / np.maximum(-np.expm1(log_some), TINY) * slopes[:, None]
        return np.multiply(out, np.exp(log_some), out=out)

    def distribution_at(self, eta: Sequence[Vector]) -> Distribution:
        """That of the response. The mean's linear predictor may have a row for each draw."""
        own = self.base.distribution(*self.arguments(eta))
        if not self.zeros:
            return own
        extra, rest = expit(eta[-1]), expit(-eta[-1])

        def chances(y: Vector) -> tuple[Vector, Vector, Vector]:
            below, equal, above = own.chances(y)
            if self.is_truncated:
                share = rest / own.chances(np.zeros(len(y)))[2]
                equal, above = (y > 0) * share * equal, share * above
                return (y > 0) * np.maximum(1 - equal - above, extra), equal + (y == 0) * extra, above
            return (y > 0) * (extra + rest * below), rest * equal + (y == 0) * extra, rest * above

        def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
            values = (own.draw_positive if self.is_truncated and own.draw_positive else own.draw)(rng, shape)
            return np.where(rng.random(shape) < extra, 0.0, values)

        return Distribution(chances, draw)


def with_parts(family: Family, **formulas: Any) -> tuple[Family, dict[str, str]]:
    """The family that ``zero``, ``hurdle`` and ``dispersion`` make, and their formulas by part."""
    given = {name: text for name, text in formulas.items() if text is not None}
    for name, text in given.items():
        if not isinstance(text, str):
            raise Error(f'{name}= must be a formula with no left side, such as "~ 1" or "~ x", not {text!r}.')
    zeros = [name for name in given if name != "dispersion"]
    if len(zeros) > 1:
        raise Error("zero= adds to the family's zeros, and hurdle= replaces them. Give only one of the two.")
    if given and not (family.has_likelihood or family.parameters):
        raise Error(
            f"{next(iter(given))}= needs a likelihood, and the {family.name} family has only a mean and a "
            'variance. Use "negative_binomial" for counts, or "beta" for proportions.'
        )
    if zeros and (family.least != 0 or family.is_proportion):
        raise Error(
            f"{zeros[0]}= models the zeros of counts, amounts or beta proportions, and does not go with the "
            f"{family.name} family. Leave it out, or change the family. Rare successes are nearly "
            '"poisson" counts with offset(log(trials)).'
        )
    if "dispersion" in given and (not family.parameters or family.parameters[0].name in family.given):
        raise Error(
            f"The dispersion of the {family.description} family is fixed, so dispersion= has nothing to "
            'model. Leave it out or, for counts, use "negative_binomial" without theta=.'
        )
    parts = {"zero" if name in zeros else name: text for name, text in given.items()}
    return (family if family.is_exponential and not given else joint(family, *zeros)), parts


def joint(family: Family, zeros: str = "") -> JointFamily:
    """The family, to be fitted by its whole likelihood."""
    return family if isinstance(family, JointFamily) else JointFamily(family.link, family, zeros)


def truncated(own: Density, at_zero: Density) -> Density:
    """The log-likelihood given that the response is not zero."""
    odds, score = 1 / np.expm1(-at_zero.log), at_zero.score
    return Density(
        own.log + np.log1p(odds),
        own.score + odds * score,
        own.information + odds * (at_zero.information - (1 + odds) * score * score[:, None]),
    )


def with_zeros(own: Density, is_zero: Mask, logit: Vector, mixed: bool) -> Density:
    """The log-likelihood with the zero part. If ``mixed``, the family gives some of the zeros."""
    k, n = own.score.shape
    log_chance, log_rest = log_chances(logit)
    chance, rest = np.exp(log_chance), np.exp(log_rest)
    # These are the chances of each source, given the response.
    extra, usual, log_zero = is_zero * 1.0, ~is_zero * 1.0, logit
    if mixed:
        logs = log_chances(logit - own.log)
        extra, usual = extra * np.exp(logs[0]), usual + extra * np.exp(logs[1])
        log_zero = np.maximum(logit, own.log) - np.maximum(*logs)
    log = log_rest + np.where(is_zero, log_zero, own.log)
    out = Density(log, np.empty((k + 1, n)), np.empty((k + 1, k + 1, n)))
    out.score[:k], out.score[k] = usual * own.score, extra * rest - usual * chance
    out.information[k, :k] = out.information[:k, k] = across = extra * out.score[:k]
    for j in range(k):
        out.information[j, :k] = usual * own.information[j] - across[j] * own.score
    out.information[k, k] = chance * rest - extra * usual
    return out
