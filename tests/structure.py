"""The rules of the package's layout. Each takes a package's folder and yields a sentence for each breach."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter

# A module may import from its own layer and from earlier ones.
LAYERS = [
    "_base", "datasets", "_numerics", "_formula", "_smoothing", "_families", "_terms", "_engine", "_report",
    "_state", "_dask", "_saving", "_plots", "_results", "_models", "_tools", "_loading", "__init__",
    "sklearn",
]  # fmt: skip
# The same holds for the folders of _models. The files beside those folders are shared, and come first.
MODELS = [
    "absorbed",
    "joint",
    "linear",
    "glm",
    "mixed",
    "gam",
    "local",
    "knn",
    "spline",
    "classify",
    "density",
    "robust",
    "quantile",
    "lasso",
    "survival",
]
DEEPEST_RESULT = 4  # Fit itself counts as one
MOST_CLASS_CHECKS = 15  # of results, states and predictors, in all the tools and plots
MOST_STATE_MEMBERS = 30


@cache
def modules(package):
    """Each module's syntax tree, by its dotted name."""
    found = {}
    for path in sorted(package.rglob("*.py")):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        found[name] = ast.parse(path.read_text(encoding="utf-8"))
    return found


@cache
def imports(package):
    """Each importing module and the dotted name that it imports, even lazily or only for type checking."""
    found = []
    for module, tree in modules(package).items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found += [(module, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import."
                found += [(module, f"{node.module}.{alias.name}") for alias in node.names]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                found += [(module, name.value) for name in node.args[:1] if isinstance(name, ast.Constant)]
    return found


def own_imports(package):
    """Each pair of the package's modules of which the first imports the second."""
    pairs = {
        (module, name if name in modules(package) else name.rpartition(".")[0])
        for module, name in imports(package)
    }
    return sorted((module, target) for module, target in pairs if target in modules(package))


def layer(module):
    return [*module.split("."), "__init__"][1]


@cache
def classes(package):
    """The module, name and base names of each class. A base imported under an alias has its first name."""
    found = []
    for module, tree in modules(package).items():
        nodes = list(ast.walk(tree))
        aliases = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                bases = [ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases]
                found.append((module, node.name, [aliases.get(base, base) for base in bases]))
    return found


def descendants(package, root):
    """The depth of a class and of each that descends from it."""
    assert any(name == root for _, name, _ in classes(package)), f"There is no class {root}."
    depths, generation, depth = {}, {root}, 1
    while generation:
        depths |= dict.fromkeys(generation, depth)
        generation = {name for _, name, bases in classes(package) if generation & (set(bases) - {name})}
        depth += 1
    return depths


def public_members(package, name):
    """The fields, properties and methods of a class, with those that it inherits."""
    found = set()
    for module, _, bases in (each for each in classes(package) if each[1] == name):
        [node] = (
            n for n in ast.walk(modules(package)[module]) if isinstance(n, ast.ClassDef) and n.name == name
        )
        found |= {part.name for part in node.body if isinstance(part, ast.FunctionDef)}
        found |= {part.target.id for part in node.body if isinstance(part, ast.AnnAssign)}
        found = found.union(*(public_members(package, base) for base in bases))
    return {member for member in found if not member.startswith("_")}


def layers_import_only_earlier_layers(package):
    for name in sorted({layer(module) for module in modules(package)} - set(LAYERS)):
        yield f"{name} has no place in LAYERS."
    for module, target in own_imports(package):
        if layer(module) in LAYERS and layer(target) in LAYERS[LAYERS.index(layer(module)) + 1 :]:
            yield f"{module} imports {target}."


def models_import_only_earlier_models(package):
    folders = {path.parent.name for path in package.glob("_models/*/*.py")}
    for name in sorted(folders - set(MODELS)):
        yield f"{name} has no place in MODELS."

    def rank(module):
        folder = [*module.split("."), None][2]
        return MODELS.index(folder) if folder in MODELS else -1

    for module, target in own_imports(package):
        if layer(module) == layer(target) == "_models" and rank(target) > rank(module):
            yield f"{module} imports {target}."


def imports_form_no_circle(package):
    graph = TopologicalSorter()
    for module, target in own_imports(package):
        graph.add(module, target)
    try:
        graph.prepare()
    except CycleError as error:
        yield " imports ".join(reversed(error.args[1])) + "."


def plots_import_no_result_class(package):
    results = descendants(package, "Fit")
    for module, name in imports(package):
        if layer(module) == "_plots" and name.rpartition(".")[2] in results:
            yield f"{module} imports {name}."


def result_classes_are_shallow(package):
    for name, depth in sorted(descendants(package, "Fit").items()):
        if depth > DEEPEST_RESULT:
            yield f"{name} is {depth} classes deep."


def result_classes_have_one_base(package):
    results = descendants(package, "Fit")
    for _, name, bases in classes(package):
        if name in results and len(bases) > 1:
            yield f"{name} has the bases {', '.join(bases)}."


def no_class_name_is_defined_twice(package):
    homes = defaultdict(list)
    for module, name, _ in classes(package):
        homes[name].append(module)
    for name, places in homes.items():
        if len(places) > 1:
            yield f"{name} is defined in {' and '.join(places)}."


def tools_and_plots_seldom_ask_for_a_class(package):
    kinds = {name for root in ("Fit", "FitState", "Predictor") for name in descendants(package, root)}
    checks = [
        f"{module}:{node.lineno}"
        for module, tree in modules(package).items()
        if layer(module) in ("_tools", "_plots")
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if kinds & set(re.findall(r"\w+", ast.unparse(node.args[1])))
    ]
    if len(checks) > MOST_CLASS_CHECKS:
        yield f"The tools and plots check a fit's class {len(checks)} times: {', '.join(checks)}."


def states_have_few_members(package):
    for name in sorted(descendants(package, "FitState")):
        if (count := len(public_members(package, name))) > MOST_STATE_MEMBERS:
            yield f"{name} has {count} public members."
