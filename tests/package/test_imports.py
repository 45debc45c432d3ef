"""Which libraries each layer may import, and which a small fit may load."""

import inspect
import shutil
import subprocess
import sys

import pytest
from structure import imports, layer
from support import ROOT

import formulasmooth as fs

ARRAYS_ONLY = ("_numerics", "_smoothing")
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
UNUSED = [f"formulasmooth.{name}" for name in ("_tools", "_saving", "_plots", "_models.gam", "_models.glm")]
PACKAGE = ROOT / "formulasmooth"


def test_only_the_formula_layer_imports_patsy():
    assert {layer(module) for module, name in imports(PACKAGE) if name.startswith("patsy")} == {"_formula"}


def test_numerics_and_smoothers_work_on_arrays_only():
    used = [(module, name) for module, name in imports(PACKAGE) if layer(module) in ARRAYS_ONLY]
    assert {layer(module) for module, _ in used} == set(ARRAYS_ONLY)
    assert not [
        (module, name) for module, name in used if name.startswith(("pandas", "formulasmooth._formula"))
    ]


@pytest.mark.parametrize(
    ("models", "barred"),
    [("lm", [*HEAVY, *UNUSED]), ("knn loess locpoly smooth_spline", ["numba"])],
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


def test_the_names_that_type_checkers_see_load_on_demand():
    assert {"lm", "datasets", "Error", "cross_validate"} <= set(fs.__all__)
    assert all(getattr(fs, name).__name__.endswith(name) for name in fs.__all__)
    assert set(fs.__all__) <= set(dir(fs))


def test_the_public_names_load_from_a_zip_file(tmp_path):
    archive = shutil.make_archive(tmp_path / "package", "zip", ROOT, "formulasmooth")
    code = f"import sys; sys.path.insert(0, {archive!r}); import formulasmooth as fs; "
    code += "print(fs.__file__, *fs.__all__)"
    found, *names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert found.startswith(archive) and names == fs.__all__


@pytest.mark.parametrize("function", [fs.delta_method, fs.LinearFit.tidy, fs.ClassifierFit.summary])
def test_a_signature_shows_each_keyword_of_a_covariance(function):
    last = list(inspect.signature(function).parameters.values())[-4:]
    assert {each.name: each.default for each in last} == dict.fromkeys(["cov", "cluster", "lags", "strata"])


def test_a_process_that_has_only_fitted_can_save(tmp_path):
    fit = "fs.lm('dist ~ poly(speed, 2)', fs.datasets.load('cars'))"
    code = f"import sys, formulasmooth as fs; {fit}.save(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "cars.fit"], check=True)
    assert fs.load(tmp_path / "cars.fit").nobs == 50
