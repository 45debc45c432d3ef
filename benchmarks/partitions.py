"""Fit a linear model to Parquet files that are larger than the workers' memory.

python benchmarks/partitions.py [--rows 5e7] [--columns 8] [--workers 2]
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import formulasmooth as fs

FILE_ROWS = 500_000
GROUPS = ["a", "b", "c", "d"]


def write(path, rows, columns):
    """One file, in which x{j} has slope j and each group adds 1 to the one before."""
    rng = np.random.default_rng(int(path.stem))
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(columns)})
    codes = rng.integers(len(GROUPS), size=rows)
    frame["y"] = frame.to_numpy() @ np.arange(columns) + codes + rng.normal(size=rows)
    frame["g"] = pd.Categorical.from_codes(codes, GROUPS)
    frame.to_parquet(path, compression=None, use_dictionary=["g"])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=5e7)
    parser.add_argument("--columns", type=int, default=8, help="numeric predictors, beside one factor")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    n = int(options.rows)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(peak_megabytes).keys()
        sizes = [min(FILE_ROWS, n - start) for start in range(0, n, FILE_ROWS)]
        paths = [Path(folder, f"{number}.parquet") for number in range(len(sizes))]
        client.gather(client.map(write, paths, sizes, columns=options.columns))
        gigabytes = sum(path.stat().st_size for path in paths) / 1e9
        print(f"{n:,} rows in {len(paths)} files, {gigabytes:.1f} GB; {options.workers} workers of 1 GB")
        frame = dd.read_parquet(list(map(str, paths)))

        def timed(name, job):
            began, busy = time.perf_counter(), sum(client.run(time.process_time).values())
            result = job()
            took, busy = time.perf_counter() - began, sum(client.run(time.process_time).values()) - busy
            print(
                f"{name:<12}{took:7.1f} s {n / took:12,.0f} rows/s   workers' CPU {busy:6.1f} s", flush=True
            )
            return result

        fit = timed("lm", lambda: fs.lm("y ~ .", frame))
        timed("summary", fit.summary)
        timed("HC3", lambda: fit.vcov(cov="HC3"))
        timed("ridge, GCV", lambda: fs.ridge("y ~ .", frame))
        table = fit.tidy()
        truth = [0, *range(options.columns), *range(1, len(GROUPS))]
        worst = ((table["estimate"] - truth) / table["std_error"]).abs().max()
        print(f"Largest error of a coefficient: {worst:.1f} standard errors")
        peaks = client.run(peak_megabytes)
        print(f"Peak memory: worker {max(peaks.values()):.0f} MB, client {peak_megabytes():.0f} MB")
        print(f"Workers restarted: {len(peaks.keys() - workers)}")


if __name__ == "__main__":
    main()
