"""Prints pip constraints that pin each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [requirement for group in project["optional-dependencies"].values() for requirement in group]
for requirement in project["dependencies"] + extras:
    if ">=" in requirement:
        print(re.sub(r"\[.*\]", "", requirement).replace(">=", "=="))
