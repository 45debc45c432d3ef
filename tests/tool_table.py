"""The manual's table of tools, made from the contract's. ``python tests/tool_table.py`` rewrites it."""

import re

from contract.test_tools_by_model import refusal
from support import ROOT
from tools_and_models import TOOLS

PAGE = ROOT / "docs/choosing.md"
TABLE = re.compile(r"^\| Tool \|.*?\n(?=\n|\Z)", re.DOTALL | re.MULTILINE)
# Each heading, with the models that it stands for. The text under the table names them.
COLUMNS = {
    "lm": ["lm"],
    "absorbed lm": ["absorbed", "absorbed slopes"],
    "instruments": ["instruments"],
    "glm": ["glm", "absorbed glm", "logistic gam", "absorbed gam", "zero=", "beta", "gam, dispersion="],
    "gam": ["gam"],
    "lmer": ["lmer", "gamm"],
    "glmer": ["glmer", "gamma glmer"],
    "gls": ["gls", "lmer, correlation=", "gam, correlation="],
    "gee": ["gee"],
    "ridge": ["ridge"],
    "lasso": ["lasso"],
    "rlm": ["rlm"],
    "rq": ["rq"],
    "loess": ["loess", "locpoly", "spline"],
    "knn": ["knn"],
    "logistic": ["logistic", "multinomial", "ordinal", "ordinal gam", "multinomial gam"],
    "mixed ordinal": ["clmm"],
    "lda": ["lda", "qda"],
    "knn classifier": ["knn classes"],
    "coxph": ["coxph", "penalised coxph", "survreg", "clogit"],
    "survfit": ["survfit"],
    "density": ["density"],
}


def tick(tool, models):
    answers = {refusal(tool, model) is None for model in models}
    assert len(answers) == 1, f"{models} differ in {tool}, so they cannot share a column"
    return "✓" if answers.pop() else ""


def table():
    rows = [[f"`{tool}`", *(tick(tool, models) for models in COLUMNS.values())] for tool in TOOLS]
    lines = [["Tool", *COLUMNS], ["---", *[":-:"] * len(COLUMNS)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text("utf-8")), "utf-8")
