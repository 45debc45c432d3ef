"""The manual's settings. From the top of a clone: ``sphinx-build -W -c docs/site . site``."""

import sys
from pathlib import Path

import formulasmooth

sys.path.insert(0, str(Path(__file__).parent))  # for examples.py, gallery.py and reference.py

project, release = "formulasmooth", formulasmooth.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "gallery",
    "reference",
]

# The source is the whole clone, so that a page's relative links work both there and on the site.
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/api/*", "datasets/*.md", "vignettes/*.md", "vignettes/*.ipynb"]
templates_path = ["docs/site/templates"]  # autosummary looks for them from the source folder
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = myst_dmath_allow_space = False
nb_custom_formats = {".md": "examples.read"}  # it runs a page's examples
nb_execution_mode = "off"  # vignettes/build.py runs the vignettes, and CI checks that they are fresh
smartquotes_action = "De"  # dashes, but no curled quotes, since readers copy an argument's choices
autodoc_typehints = "none"
autosummary_filename_map = {  # some file systems cannot tell fs.Fit from fs.fit
    f"formulasmooth.{name}": f"formulasmooth.{name}-class"
    for name in formulasmooth.__all__
    if name[0].isupper()
}
napoleon_use_rtype, napoleon_use_ivar = False, True
napoleon_google_docstring = False  # a second pass would cut a property's docstring again
napoleon_use_param = False  # so arguments that share a description are listed together, once

html_theme, html_title = "furo", "formulasmooth"
html_static_path, html_css_files, html_extra_path = ["static"], ["manual.css"], ["root"]
html_js_files = ["tables.js"]
html_show_copyright = html_copy_source = False
