"""Draws the README's figure: ``python docs/build_figure.py``."""

from pathlib import Path

import matplotlib.pyplot as plt

import formulasmooth as fs

mcycle = fs.datasets.load("mcycle")
fit = fs.loess("accel ~ times", mcycle, edf=12)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 2.9), layout="constrained")
fit.plot(ax=left, robust=True).set_title("loess at 12 effective df, with a robust band")
fit.plot("weights", ax=right, at={"times": [5, 20, 40]}).set_title("Three rows of its smoother matrix")
figure.savefig(Path(__file__).with_name("mcycle.png"), dpi=110)
