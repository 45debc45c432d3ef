"""What ``type`` names in a joint family: the overall mean, or one of its parts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._families import Family, Gamma, JointFamily, Log, Logit
from formulasmooth._families.binomial import Binomial
from formulasmooth._numerics.local_steps import STEP

PART_TYPES = ("conditional", "zero", "dispersion")


@dataclass(frozen=True)
class Quantity:
    """A function of the K linear predictors, which have shape (n, K)."""

    family: JointFamily
    type: str

    def __post_init__(self) -> None:
        if self.type == "zero" and not self.family.zeros:
            raise Error('The fit has no zero part, so it has no type="zero". Add zero= or hurdle=.')
        if self.type == "dispersion" and not self.family.parameters:
            raise Error(f'The {self.family.name} family has no dispersion. Leave out type="dispersion".')

    @property
    def only(self) -> int | None:
        """The linear predictor that it depends on, if there is only one."""
        mixed = {"response": self.family.zeros, "conditional": self.family.is_truncated}
        return None if mixed.get(self.type) else {"zero": -1, "dispersion": 1}.get(self.type, 0)

    @property
    def scale(self) -> Family:
        """A family that has its range, and the link under which its limits are made."""
        if self.only == 0:
            return self.family.base
        is_share = self.only == -1 or (self.only is None and self.family.most == 1)
        return Binomial(Logit()) if is_share else Gamma(Log())

    def linked(self, eta: Matrix) -> tuple[Vector, Matrix]:
        """Its value under that link, and the (n, K) derivatives of that."""
        family, slopes = self.family, np.zeros(eta.shape)
        slopes[:, self.only or 0] = 1
        if self.only is not None:
            return eta[:, self.only], slopes
        with np.errstate(all="ignore"):
            eta = np.column_stack(family.held(list(eta.T)))
            mu = np.where(family.base.outside(eta[:, 0]), np.nan, family.mean(eta[:, 0]))
            log_share, shares = family.log_share(list(eta.T), overall=self.type == "response")
            log, slopes = np.log(mu) + log_share, shares.T + slopes * (family.slope(eta[:, 0]) / mu)[:, None]
            if family.most > 1:
                return log, slopes
            return log - np.log(-np.expm1(log)), slopes / -np.expm1(log)[:, None]

    def values(self, eta: Matrix) -> Matrix:
        """Its values, as one column."""
        value = self.linked(eta)[0][:, None]
        if self.type == "link":
            return value
        return np.where(self.scale.outside(value), np.nan, self.scale.mean(value))

    def jacobian(self, eta: Matrix) -> Matrix:
        """Their derivatives, with shape (n, 1, K)."""
        value, slopes = self.linked(eta)
        return (slopes if self.type == "link" else self.scale.slope(value)[:, None] * slopes)[:, None]

    def units(self, eta: Matrix) -> Matrix:
        """A change in each linear predictor that is neither large nor small."""
        has_units = (np.arange(eta.shape[1]) == 0) & self.family.link.has_units
        return np.where(has_units & (eta != 0), np.abs(eta), 1)


def slope_terms(
    jacobian: Callable[[Matrix], Matrix], eta: Matrix, rates: Matrix, units: Matrix | float = 1.0
) -> tuple[Matrix, Matrix, Matrix]:
    """The slopes of a function whose arguments move at these rates, and their derivatives in rates and eta.

    The function's second derivatives are needed only along the rates, where one difference gives them.
    """
    first, speed = jacobian(eta), np.abs(rates / units).max(axis=1, keepdims=True)
    step = STEP / np.where(speed > 0, speed, 1.0)
    second = (jacobian(eta + step * rates) - jacobian(eta - step * rates)) / (2 * step[:, None])
    return np.einsum("ick,ik->ic", first, rates), first, second
