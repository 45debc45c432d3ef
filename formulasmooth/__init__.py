"""R-style regression and smoothing from formulas, with hat values and effective df."""

import ast as _ast
import importlib as _importlib
import types as _types

__version__ = "0.3.0"

# The public names are those that the stub imports, as in SPEC 1 of Scientific Python. Each is imported at its
# first use, so one model loads no other. The loader can read the stub from a zip file too.
_STUB = _ast.parse(__spec__.loader.get_data(f"{__path__[0]}/__init__.pyi"))
_IMPORTS = [line for line in _STUB.body if isinstance(line, _ast.ImportFrom)]
_HOMES = {each.name: line.module for line in _IMPORTS for each in line.names}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> object:
    from formulasmooth._base.errors import Undefined, remedy
    from formulasmooth._base.public import public

    if name not in _HOMES:
        known = [f"fs.{each}" for each in __all__]
        advice = "" if name.startswith("_") else remedy(f"fs.{name}", known)
        raise Undefined(f"formulasmooth has no {name!r}.{advice}")
    if _HOMES[name] == __name__:
        return _importlib.import_module(f"{__name__}.{name}")
    value = getattr(_importlib.import_module(_HOMES[name]), name)
    if isinstance(value, _types.FunctionType):
        value = public(value)
        value.__module__ = __name__  # where pickle finds it
    return globals().setdefault(name, value)  # two threads must get the same function
