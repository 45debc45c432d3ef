"""Fit a linear and a logistic model to Parquet files that are larger than the workers' memory.

python benchmarks/partitions.py [--rows 5e7] [--columns 8] [--workers 1 2] [--jobs lm glm]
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
LOGISTIC_SCALE = 0.1  # the log-odds are this multiple of the linear model's mean
GROUPS = ["a", "b", "c", "d"]


def write(path, rows, columns):
    """One file, in which x{j} has slope j and each group adds 1 to the one before."""
    rng = np.random.default_rng(int(path.stem))
    frame = pd.DataFrame({f"x{j}": rng.normal(size=rows) for j in range(columns)})
    codes = rng.integers(len(GROUPS), size=rows)
    frame["y"] = frame.to_numpy() @ np.arange(columns) + codes + rng.normal(size=rows)
    log_odds = LOGISTIC_SCALE * (frame.drop(columns="y").to_numpy() @ np.arange(columns) + codes)
    frame["event"] = (rng.logistic(size=rows) < log_odds).astype(np.int8)
    frame["g"] = pd.Categorical.from_codes(codes, GROUPS)
    frame.to_parquet(path, compression=None, use_dictionary=["g"])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(folder, workers, options):
    """Run the jobs on a new cluster, and return the seconds that each took."""
    n, seconds = int(options.rows), {}
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        addresses = client.run(peak_megabytes).keys()
        client.run(lambda: fs.glm.__name__)  # so that importing the package is not timed
        sizes = [min(FILE_ROWS, n - start) for start in range(0, n, FILE_ROWS)]
        paths = [Path(folder, f"{number}.parquet") for number in range(len(sizes))]
        if not paths[0].exists():
            client.gather(client.map(write, paths, sizes, columns=options.columns))
        gigabytes = sum(path.stat().st_size for path in paths) / 1e9
        print(f"\n{n:,} rows in {len(paths)} files, {gigabytes:.1f} GB; workers of 1 GB: {workers}")
        frame = dd.read_parquet(list(map(str, paths)))

        def timed(name, job):
            began, busy = time.perf_counter(), sum(client.run(time.process_time).values())
            result = job()
            took, busy = time.perf_counter() - began, sum(client.run(time.process_time).values()) - busy
            print(
                f"{name:<12}{took:7.1f} s {n / took:12,.0f} rows/s   workers' CPU {busy:6.1f} s", flush=True
            )
            seconds[name] = took
            return result

        def check(fit, scale):
            table = fit.tidy()
            truth = scale * np.array([0, *range(options.columns), *range(1, len(GROUPS))])
            worst = ((table["estimate"] - truth) / table["std_error"]).abs().max()
            print(f"Largest error of a coefficient: {worst:.1f} standard errors")

        terms = " + ".join([*(f"x{j}" for j in range(options.columns)), "g"])
        if "lm" in options.jobs:
            fit = timed("lm", lambda: fs.lm(f"y ~ {terms}", frame))
            timed("summary", fit.summary)
            timed("HC3", lambda: fit.vcov(cov="HC3"))
            timed("ridge, GCV", lambda: fs.ridge(f"y ~ {terms}", frame))
            check(fit, 1)
        if "glm" in options.jobs:
            fit = timed("logistic glm", lambda: fs.glm(f"event ~ {terms}", frame, "binomial"))
            timed("its summary", fit.summary)
            check(fit, LOGISTIC_SCALE)
        peaks = client.run(peak_megabytes)
        print(f"Peak memory: worker {max(peaks.values()):.0f} MB, client {peak_megabytes():.0f} MB")
        print(f"Workers restarted: {len(peaks.keys() - addresses)}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=5e7)
    parser.add_argument("--columns", type=int, default=8, help="numeric predictors, beside one factor")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="the clusters to compare")
    parser.add_argument("--jobs", nargs="+", choices=["lm", "glm"], default=["lm", "glm"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        first, *others = (measure(folder, workers, options) for workers in options.workers)
    for workers, seconds in zip(options.workers[1:], others, strict=True):
        gains = ", ".join(f"{name} {first[name] / took:.2f}x" for name, took in seconds.items())
        print(f"\nSpeed with {workers} workers against {options.workers[0]}: {gains}")


if __name__ == "__main__":
    main()
