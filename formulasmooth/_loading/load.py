"""Loading a saved fit."""

import os
from collections.abc import Mapping
from typing import IO, Any, get_type_hints

from formulasmooth._base import Error, listing
from formulasmooth._formula.env import used_names
from formulasmooth._loading.format1 import converted
from formulasmooth._loading.models import MODELS
from formulasmooth._loading.restore import Restorer
from formulasmooth._saving import streams
from formulasmooth._saving.archive import FIT, ROWS, Archive, Member, reporting_damage
from formulasmooth._saving.codec import decode


def load(path: str | os.PathLike[str] | bytes | IO[bytes], env: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that ``fit.save`` wrote, in this version or an earlier one. R: ``readRDS``.

    Loading runs no code from the file, and the fit does not need the file afterwards. A model with
    coefficients is not fitted again: they, their covariance and the totals are read. Its diagnostics are
    rebuilt from the saved rows when first asked for. A local smoother or a density is rebuilt at once.

    Parameters
    ----------
    path : str, PathLike, bytes or binary file
        The file, or its contents. An open file is read from its position to its end, and stays open.
    env : mapping, optional
        The functions that the formula took from ``env``, and a ``Tunable`` class of your own, by name.
        Constants and columns are in the file.

    Returns
    -------
    Fit
        Of the class that was saved.

    Examples
    --------
    >>> import tempfile
    >>> env = {"kmh": lambda mph: 1.609 * mph}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.lm("dist ~ kmh(speed)", fs.datasets.load("cars"), env=env).save(f"{folder}/cars.fit")
    ...     fs.load(f"{folder}/cars.fit", env=env).predict({"speed": [10]}).round(2).tolist()
    [21.74]
    """
    source, name = streams.opened(path)
    with source as stream:
        archive = Archive(stream, name)
    with reporting_damage(name):
        (document, arrays), size = archive.read(FIT), len(archive.content)
        needs, part = document["fit"]["needs"], Member(document["fit"]["contents"], arrays)
        given = used_names(env, needs)
        if lacking := [need for need in needs if need not in given]:
            raise Error(
                f"{name} holds no code, and its fit needs {listing(lacking)}. Give the same again, as in "
                f"fs.load(path, env={{{lacking[0]!r}: ...}})."
            )
        if document["format"] == 1:
            saved, read_rows = converted(part, given, size)
        else:
            saved, read_rows = decode(part, given, size), lambda: decode(archive.read(ROWS), given, size)
        result_class = get_type_hints(MODELS[saved["model"]])["return"]
        return result_class(Restorer(saved, read_rows, name).state())
