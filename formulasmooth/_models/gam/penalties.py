"""An additive model's penalties, along axes in which all of them are diagonal.

One change of basis serves all the penalties of a term: a tensor product's commute, and that of
``select=True`` acts where the others are zero. Penalties of very different sizes then never mix, which is
what the reparametrisation in Wood (2011, appendix B) achieves anew for each set of penalties.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Positions, Vector
from formulasmooth._base.errors import Error
from formulasmooth._likelihood.links import EPS

NO_SHARE = 1e-11  # a smaller share of the penalty on an axis is rounding error
OFF_DIAGONAL = 1e-4  # a larger entry beside shares that add up to 1 is not rounding error


class Penalty(NamedTuple):
    """One penalty, whose size is one of mgcv's ``sp``."""

    name: str
    term: int  # the position of its term among the smooths
    columns: slice
    diagonal: Vector  # of its matrix, over those columns
    given: float  # its size, or NaN if that is to be found
    edf: float | None  # the edf that it must give its term


@dataclass(frozen=True, eq=False)
class Penalties:
    """The coefficients are ``axes @ b``, and the penalty is ``(members @ sizes) @ b**2``.

    The penalised axes come first. The others are orthonormal, and start with the ordinary terms' columns.
    """

    each: tuple[Penalty, ...]
    axes: Matrix  # shape (columns, axes)
    members: Matrix  # shape (axes, penalties)
    owners: Positions  # the term of each axis, or -1 for an ordinary column

    @classmethod
    def of(cls, terms: Sequence[Any], ordinary: int, select: bool) -> "Penalties":
        """The penalties of a basis's terms, which follow this many ordinary columns."""
        p = terms[-1].columns.stop if terms else ordinary
        axes, owners, each, members = np.eye(p), np.full(p, -1), [], []
        for number, term in enumerate(terms):
            owners[term.columns] = number
            if term.smooth.fx is True or not term.penalties:
                continue
            axes[term.columns, term.columns], diagonals, matrices = _of_term(term, select)
            for i, (diagonal, matrix, size) in enumerate(
                zip(diagonals, matrices, _given(term, len(matrices)), strict=True)
            ):
                name = f"{term.name}{i + 1 if len(matrices) > 1 else ''}"
                each.append(Penalty(name, number, term.columns, matrix.diagonal(), size, term.smooth.edf))
                members.append(np.zeros(p))
                members[-1][term.columns] = diagonal * (size != 0)
        whole = cls(tuple(each), axes, np.reshape(members, (len(each), p)).T, owners)
        return whole.along(np.argsort(whole.free, kind="stable"))

    def along(self, kept: Positions) -> "Penalties":
        """The penalties on these axes alone."""
        return replace(self, axes=self.axes[:, kept], members=self.members[kept], owners=self.owners[kept])

    @property
    def free(self) -> Mask:
        """Which axes have no penalty."""
        return ~self.members.any(axis=1)

    @property
    def chosen(self) -> Mask:
        """Which penalties the criterion chooses."""
        return np.array([math.isnan(one.given) and one.edf is None for one in self.each], dtype=bool)


def _given(term: Any, count: int) -> list[float]:
    """The sizes that ``sp=`` fixes. As in mgcv, a negative one is left to be found."""
    sizes = [] if term.smooth.sp is None else np.atleast_1d(term.smooth.sp).tolist()
    if sizes and len(sizes) not in (count, len(term.penalties)):
        raise Error(
            f"{term.name} has {count} {'penalty' if count == 1 else 'penalties'}, and sp= gives "
            f"{len(sizes)}. Give one number for each, or -1 for one that is to be estimated."
        )
    return [size if size >= 0 else math.nan for size in sizes] + [math.nan] * (count - len(sizes))


def _of_term(term: Any, select: bool) -> tuple[Matrix, list[Vector], list[Matrix]]:
    """A term's axes, and each penalty as a diagonal along them and as a matrix over its columns."""
    matrices = list(term.penalties)
    axes, diagonals = _diagonalise(term.name, matrices, term.null_dim)
    if term.smooth.edf is not None:  # one number can settle only one size, which the penalties then share
        return axes, [np.sum(diagonals, axis=0)], [np.sum(matrices, axis=0)]
    if select and term.null_dim:
        null = ~np.any(diagonals, axis=0)
        return axes, [*diagonals, null.astype(float)], [*matrices, axes[:, null] @ axes[:, null].T]
    return axes, diagonals, matrices


def _diagonalise(name: str, matrices: Sequence[Matrix], null_dim: int) -> tuple[Matrix, list[Vector]]:
    if all(np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()) for matrix in matrices):
        return np.eye(len(matrices[0])), [matrix.diagonal() for matrix in matrices]
    values, axes = np.linalg.eigh(np.sum(matrices, axis=0))
    values = np.maximum(values[null_dim:], EPS * values[-1])
    if len(matrices) == 1:
        return axes, [np.r_[np.zeros(null_dim), values]]
    # Where their sum is the identity the matrices commute, so a mixture without ties has their eigenvectors.
    whitening = axes[:, null_dim:] / np.sqrt(values)
    parts = [whitening.T @ matrix @ whitening for matrix in matrices]
    rotation = np.linalg.eigh(np.tensordot(np.sqrt(np.arange(len(parts))), parts, 1))[1]
    parts = [rotation.T @ part @ rotation for part in parts]
    error = max(np.abs(part - np.diag(part.diagonal())).max() for part in parts)
    if error > OFF_DIAGONAL:
        raise Error(
            f"The penalties of {name} cannot be told apart to working precision. Transform a variable that "
            "is very skewed, or write terms that overlap with ti()."
        )
    axes[:, null_dim:] = whitening @ rotation
    least = max(NO_SHARE, 10 * error)
    return axes, [np.r_[np.zeros(null_dim), part.diagonal() * (part.diagonal() > least)] for part in parts]
