"""Influence measures (Belsley, Kuh and Welsch, 1980). ``pearson`` is ``residual * sqrt(weight)``."""

import numpy as np
from scipy.special import fdtri

from formulasmooth._base import Mask, Matrix, Vector
from formulasmooth._smoothing.protocol import one_minus


def rstandard(pearson: Vector, hat: Vector, weighted_variance: Vector, sigma: float) -> Vector:
    """Residuals over their own standard deviations. R: ``rstandard``."""
    return pearson / (sigma * np.sqrt(one_minus(2 * hat - weighted_variance)))


def cooks_distance(pearson: Vector, hat: Vector, edf: float, sigma: float) -> Vector:
    """How far the fit moves when each row is left out. R: ``cooks.distance``."""
    return (pearson / (sigma * one_minus(hat))) ** 2 * hat / edf


def deleted_sigma(pearson: Vector, hat: Vector, rss: float, df: float) -> Vector:
    """Sigma of the least squares fit without each row. R: ``influence(fit)$sigma``."""
    if df <= 1:
        return np.full_like(hat, np.nan)
    return np.sqrt(np.maximum(rss - np.nan_to_num(pearson**2 / one_minus(hat)), 0) / (df - 1))


def rstudent(pearson: Vector, hat: Vector, deleted: Vector) -> Vector:
    """Residuals scaled by the sigma of the other rows. R: ``rstudent``."""
    return pearson / (deleted * np.sqrt(one_minus(hat)))


def dffits(student: Vector, hat: Vector) -> Vector:
    """The change in a row's own fit when it is left out, in standard errors. R: ``dffits``."""
    return student * np.sqrt(hat / one_minus(hat))


def covratio(hat: Vector, deleted: Vector, sigma: float, rank: float) -> Vector:
    """The determinant of the coefficients' covariance without a row, over that with it. R: ``covratio``."""
    return (deleted / sigma) ** (2 * rank) / one_minus(hat)


def dfbetas(rotated: Matrix, root: Matrix, scaled_residuals: Vector) -> Matrix:
    """The change in each coefficient when a row is left out, in standard errors. R: ``dfbetas``.

    ``scaled_residuals`` is ``w e / ((1 - h) deleted_sigma)``, and 0 where the hat value is 1.
    ``rotated`` is ``X @ root``, where ``root @ root.T`` is the inverse of ``X'WX``.
    """
    return (rotated * scaled_residuals[:, None]) @ (root.T / np.linalg.norm(root, axis=1))


def flags(measures: dict[str, Vector], edf: float, n: int) -> dict[str, Mask]:
    """Whether each measure passes the cut-off of R's ``influence.measures``."""
    rest = n - edf if n > edf else np.nan
    rules = {
        "hat": lambda value: value > 3 * edf / n,
        "cooks_distance": lambda value: value > fdtri(edf, rest, 0.5),
        "dffits": lambda value: np.abs(value) > 3 * np.sqrt(edf / rest),
        "covratio": lambda value: np.abs(1 - value) > 3 * edf / rest,
    }
    return {f"flag_{name}": rule(measures[name]) for name, rule in rules.items() if name in measures}
