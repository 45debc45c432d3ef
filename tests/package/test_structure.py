"""The package keeps the rules of its layout, and each rule catches a breach in a made-up package."""

import pytest
import structure
from support import ROOT

SOUND = {
    "__init__": "from pkg._models.glm.model import GlmFit",
    "_base/errors": "import math",
    "_base/arrays": "from pkg._base import errors",
    "_state/fit": "class Predictor: ...\nclass FitState:\n    predictor: Predictor\n    def edf(self): ...",
    "_plots/curve": "import pkg._base.arrays\n" + "isinstance(state, FitState)\n" * 15,
    "_results/fit": "from pkg._plots import curve\nclass Fit: ...\nclass Regression(Fit): ...",
    "_results/basis": "from pkg._results import fit\nclass BasisFit(fit.Regression): ...",
    "_models/shared": "",
    "_models/linear/model": "from pkg._models import shared",
    "_models/glm/model": "import pkg._models.linear.model\nclass GlmFit(BasisFit): ...",
}
# For each rule: a file to add a line to, the line, and what the rule must then say.
BREACHES = {
    structure.layers_import_only_earlier_layers: [
        (
            "_base/errors",
            "def f():\n    from pkg._plots.curve import draw",
            "errors imports pkg._plots.curve",
        ),
        ("_plots/curve", "import pkg", "curve imports pkg."),
        ("_plots/curve", "import_module('pkg._results.fit')", "curve imports pkg._results.fit"),
        ("_extras/new", "", "_extras has no place"),
    ],
    structure.models_import_only_earlier_models: [
        ("_models/linear/model", "from pkg._models.glm import model", "imports pkg._models.glm.model"),
        ("_models/shared", "import pkg._models.linear.model", "shared imports"),
        ("_models/unlisted/model", "", "unlisted has no place"),
    ],
    structure.imports_form_no_circle: [
        ("_base/errors", "def f():\n    from pkg._base import arrays", "arrays imports pkg._base.errors"),
        ("_results/fit", "if TYPE_CHECKING:\n    from pkg._results.basis import BasisFit", "fit imports"),
    ],
    structure.plots_import_no_result_class: [
        ("_plots/curve", "if TYPE_CHECKING:\n    from pkg import GlmFit", "curve imports pkg.GlmFit"),
    ],
    structure.result_classes_are_shallow: [
        ("_models/shared", "from pkg import GlmFit as G\nclass Deep(G): ...", "Deep is 5 classes deep"),
    ],
    structure.result_classes_have_one_base: [
        ("_models/shared", "class Both(Extra, Fit): ...", "Both has the bases Extra, Fit"),
    ],
    structure.no_class_name_is_defined_twice: [
        ("_base/errors", "class Regression: ...", "Regression is defined in pkg._base.errors and"),
    ],
    structure.tools_and_plots_seldom_ask_for_a_class: [
        ("_tools/vif", "isinstance(fit, str | GlmFit)", "class 16 times"),
        ("_tools/vif", "isinstance(state.predictor, (fit.Predictor, int))", "pkg._tools.vif:2"),
    ],
    structure.states_have_few_members: [
        (
            "_models/shared",
            "class Wide(FitState):\n" + "".join(f"    part{number}: int\n" for number in range(29)),
            "Wide has 31 public members",
        ),
    ],
}
every_rule = pytest.mark.parametrize("rule", BREACHES)


def written(folder, files):
    for name, text in files.items():
        path = folder / "pkg" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder / "pkg"


@every_rule
def test_the_package_keeps_the_rule(rule):
    breaches = list(rule(ROOT / "formulasmooth"))
    assert not breaches, "\n".join(breaches)


@every_rule
def test_a_sound_package_keeps_the_rule(rule, tmp_path):
    assert list(rule(written(tmp_path, SOUND))) == []


@pytest.mark.parametrize(
    ("rule", "name", "line", "says"), [(rule, *breach) for rule in BREACHES for breach in BREACHES[rule]]
)
def test_a_breach_is_named(rule, name, line, says, tmp_path):
    [breach] = rule(written(tmp_path, SOUND | {name: f"{SOUND.get(name, '')}\n{line}"}))
    assert says in breach
