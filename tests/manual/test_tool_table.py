"""The manual's table of tools is the one that the contract holds."""

from tool_table import COLUMNS, PAGE, TABLE, table
from tools_and_models import MODELS


def test_each_model_has_one_column():
    assert sorted(model for models in COLUMNS.values() for model in models) == sorted(MODELS)


def test_the_manual_prints_the_table():
    assert TABLE.findall(PAGE.read_text("utf-8")) == [table()], "Run: python tests/tool_table.py"
