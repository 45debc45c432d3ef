import ast
import subprocess
import sys

import pytest
from support import ROOT

ORDER = [
    "_errors",
    "_numerics",
    "_formula",
    "_smoothers",
    "_inference",
    "_report",
    "_plots",
    "_results",
    "_models",
    "_compare",
]
RANK = {name: rank for rank, name in enumerate(ORDER)} | {"datasets": 1, "__init__": 98, "sklearn": 99}
ARRAYS_ONLY = ("_numerics", "_smoothers")
HEAVY = [
    "statsmodels",
    "scipy.stats",
    "scipy.optimize",
    "scipy.interpolate",
    "matplotlib",
    "numba",
    "sklearn",
    "dask",
    "polars",
]
PACKAGE = ROOT / "formulasmooth"


def imports():
    """Each import in the package: the importing file, its layer, and the module."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, layer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, layer, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_up_the_layers_only():
    for path, layer, module in imports():
        top, target, *_ = [*module.split("."), "__init__"]
        if top == "formulasmooth":
            assert RANK.get(target, RANK["__init__"]) <= RANK[layer], f"{path} imports {module}"


def test_only_the_formula_layer_imports_patsy():
    assert {layer for _, layer, module in imports() if module.startswith("patsy")} == {"_formula"}


def test_numerics_and_smoothers_work_on_arrays_only():
    for path, layer, module in imports():
        if layer in ARRAYS_ONLY:
            assert not module.startswith(("pandas", "formulasmooth._formula")), path


@pytest.mark.parametrize(
    ("models", "barred"),
    [("lm", HEAVY), ("knn loess locpoly smooth_spline", ["numba"])],
    ids=["lm", "smoothers"],
)
def test_a_small_summary_loads_no_heavy_library(models, barred):
    fits = [f"str(fs.{name}('body_mass_g ~ bill_length_mm + sex', d).summary())" for name in models.split()]
    lines = [
        "import sys, formulasmooth as fs",
        "d = fs.datasets.load('penguins')",
        *fits,
        "print(*sys.modules)",
    ]
    loaded = subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True).split()
    assert "patsy" in loaded
    assert not set(barred) & set(loaded)
