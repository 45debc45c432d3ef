"""Choosing the lasso's penalty by cross-validation. R: ``glmnet::cv.glmnet``."""

from typing import NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, blocks, each, progress
from formulasmooth._families import Family
from formulasmooth._models.lasso.path import ElasticNet, LassoRows
from formulasmooth._numerics.qr import BLOCK_ROWS

THREADED_SIZE = 10**5  # numbers in the model matrix; on fewer, threads would only wait for the interpreter


class Validated(NamedTuple):
    """Each penalty of the path, its edf, and its mean held-out deviance with a standard error."""

    penalty: Vector
    edf: Vector
    cv: Vector
    std_error: Vector

    def best(self, rule: str) -> int:
        """The least error or, for ``"cv1se"``, the largest penalty within one standard error of that."""
        least = int(self.cv.argmin())
        return least if rule == "cv" else int(np.argmax(self.cv <= self.cv[least] + self.std_error[least]))


def validate(net: ElasticNet, rows: LassoRows, folds: int, seed: int) -> Validated:
    """Fit the path without each fold, whose rows are those that ``fs.cross_validate`` would hold out."""
    path = [(point.penalty, point.edf) for point in progress(net.path(), None, "Following the path")]
    penalties, edf = np.array(path).T
    fold_of = np.random.default_rng(seed).permutation(len(rows.y)) % folds

    def total_loss(fold: int) -> Vector:
        kept, held_out = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        try:
            part = ElasticNet(rows.take(kept), net.family, net.alpha, net.intercept)
            points = list(progress(part.follow(penalties), None, "Following the path"))
        except Error as error:
            cause = f"With fold {fold + 1} of {folds} held out: {error}"
            raise Error(f"The penalty cannot be cross-validated. {cause} Give penalty= a number.") from None
        return _deviances(rows.take(held_out), net.family, *part.coefficients(points))

    pool = rows.x.size > THREADED_SIZE
    totals = np.array(list(each(total_loss, range(folds), "Cross-validating", pool)))
    sizes = np.bincount(fold_of, rows.weights)
    mean = totals.sum(axis=0) / sizes.sum()
    with np.errstate(over="ignore", invalid="ignore"):  # a held-out count can be vastly overestimated
        variance = np.average((totals / sizes[:, None] - mean) ** 2, axis=0, weights=sizes)
    return Validated(penalties, edf, np.nan_to_num(mean, nan=np.inf), np.sqrt(variance / (folds - 1)))


def _deviances(rows: LassoRows, family: Family, intercepts: Vector, slopes: Matrix) -> Vector:
    """The weighted sum of these rows' deviances under each set of coefficients."""
    total = np.zeros(len(intercepts))
    for part in blocks(len(rows.y), BLOCK_ROWS // 4):
        eta = slopes @ rows.x[part].T + intercepts[:, None] + rows.offset[part]
        if family.is_linear:
            total += (rows.y[part] - eta) ** 2 @ rows.weights[part]
        else:
            with np.errstate(all="ignore"):
                losses = family.working(np.tile(rows.y[part], len(eta)), eta.ravel()).deviance
            total += losses.reshape(eta.shape) @ rows.weights[part]
    return total
