import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from support import mixed_frame


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="session")
def data():
    return mixed_frame()


@pytest.fixture(scope="session")
def split():
    def in_partitions(frame, cuts=(0, 1, 200, 230, 230, 450)):
        parts = [frame.iloc[a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)]
        return dd.from_map(pd.DataFrame.copy, parts, meta=frame.iloc[:0])

    return in_partitions
