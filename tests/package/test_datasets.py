import pytest
from support import ROOT

import formulasmooth as fs


def test_every_file_is_listed():
    assert sorted(path.stem for path in (ROOT / "datasets").glob("*.csv")) == list(fs.datasets.names)


@pytest.mark.parametrize("name", fs.datasets.names)
def test_the_record_gives_the_rows_and_columns(name):
    data = fs.datasets.load(name)
    source, columns = (
        line for line in (ROOT / "datasets/README.md").open(encoding="utf-8") if f"| `{name}` |" in line
    )
    assert f"| {len(data)} |" in source
    assert all(f"`{column}`" in columns for column in data)


def test_factors_load_as_categoricals_with_their_missing_values():
    penguins = fs.datasets.load("penguins")
    assert list(penguins.select_dtypes("category")) == ["species", "island", "sex"]
    assert list(penguins["sex"].cat.categories) == ["female", "male"]
    assert penguins["sex"].isna().sum() == 11


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(fs.Error, match="'penguins'"):
        fs.datasets.load("../penguin")
