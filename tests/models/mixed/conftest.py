import pytest

from formulasmooth._engine.mixed import fitting


@pytest.fixture
def one_search(monkeypatch):
    """Further searches take most of a small fit's time, and only some tests are about them."""
    monkeypatch.setattr(fitting, "SMALL_COLUMNS", 0)
