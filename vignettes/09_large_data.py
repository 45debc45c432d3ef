# %% [markdown]
# # Large data
#
# The calls do not change when the data grow. We fit loess to a million rows in memory, and then a linear
# model to files that are never all in memory at once. The data are simulated, so that we can check the
# answers. Timings are in [docs/speed.md](../docs/speed.md).

# %%
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd

import formulasmooth as fs

# %% [markdown]
# ## Loess on a million rows
#
# The truth is a slow wave with a narrow bump on it. The bump is only a fifth as high as the noise's sd.


# %%
def truth(d):
    return np.sin(d["x"]) + 0.2 * np.exp(-(((d["x"] - 6) / 0.15) ** 2))


rng = np.random.default_rng(0)
big = pd.DataFrame({"x": rng.uniform(0, 10, 1_000_000)})
big["y"] = truth(big) + rng.normal(size=len(big))

fit = fs.loess("y ~ x", big, span=0.03)
print(fit.summary())

# %% [markdown]
# That is a million local parabolas, each fitted to 30,000 rows, with exact hat values and leave-one-out
# error. Nothing was sampled or binned. The smoother matrix would have $10^{12}$ entries, and is never formed.
#
# A million dots would be a blot, so the plot shades by their density.

# %%
fit.plot();

# %% [markdown]
# What did all those rows buy? Zoom in on the bump, and compare the same fit to 2,000 of them.

# %%
small = fit.update(data=big[:2000])
ax = fs.overlay(fit, small, labels=["1,000,000 rows", "2,000 rows"], truth=truth, points=False)
ax.set(xlim=(5, 7), ylim=(-1.5, 1));

# %% [markdown]
# The small sample has bumps everywhere, and the real one cannot be told from the rest. The large one
# follows the truth.
#
# In several predictors, exact loess takes time that grows as the square of the rows. There, use
# `surface="interpolate"`, which is R's default.
#
# ## A linear model on Dask
#
# Dask treats a folder of files as one frame, and works on a few *partitions* at a time. It comes with this
# package's `dask` extra. We write eight files of made-up deliveries, whose times depend on distance, load and
# region.


# %%
def deliveries(seed, n=250_000):
    rng = np.random.default_rng(seed)
    km, kg = rng.gamma(4, 3, n), rng.lognormal(1, 1, n)
    region = rng.choice(["city", "suburb", "village"], n)
    pace = np.select([region == "city", region == "suburb"], [3.0, 2.0], 1.5)
    minutes = 10 + pace * km + 2 * np.log(kg) + rng.normal(0, 0.4 * km)
    return pd.DataFrame({"minutes": minutes, "km": km, "kg": kg, "region": region})


folder = tempfile.TemporaryDirectory()
dd.from_map(deliveries, range(8)).to_parquet(folder.name, write_index=False)
frame = dd.read_parquet(folder.name)

# %%
model = fs.lm("minutes ~ km * region + log(kg)", frame)
print(f"{model.nobs:,} rows in {frame.npartitions} partitions")
model.tidy()[["estimate", "std_error"]].round(4)

# %% [markdown]
# The estimates are close to what we put in: 10 minutes to start, 3 a kilometre in the city, 1 less in the
# suburbs, 1.5 less in the villages, and 2 for each unit of log load.
#
# Each partition was reduced to the small triangle of its [QR decomposition](02_least_squares.ipynb), and the
# triangles were merged. This is no approximation. These data do fit in memory, so we can check:

# %%
in_memory = model.update(data=frame.compute())
np.allclose(model.coef, in_memory.coef, rtol=0, atol=1e-9)

# %% [markdown]
# More rows do not mend a wrong assumption. Long trips vary more than short ones, so the usual standard errors
# for distance are too small, however many rows there are. Robust ones cost one more pass over the files.

# %%
errors = {"usual": model.tidy()["std_error"], "HC3": model.tidy(cov="HC3")["std_error"]}
pd.DataFrame(errors).round(4)

# %% [markdown]
# Results with a value for each row stay lazy, as the frame is, until you call `compute`. Predictions for a
# few new rows come back at once.

# %%
print(f"deliveries more than half an hour off: {(model.residuals.abs() > 30).sum().compute()}")
model.predict({"km": [5, 20], "kg": [2, 2], "region": ["city", "village"]}, interval="confidence").round(3)

# %%
folder.cleanup()

# %% [markdown]
# This ran on Dask's threads. To use a cluster, create a `distributed.Client` first, and change nothing else.
# `fs.ridge`, `fs.glm` and `fs.gam` work on partitions too. [The manual](../docs/ecosystem.md) lists what does
# and does not.
