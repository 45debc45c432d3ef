# %% [markdown]
# # Least squares
#
# What does `fs.lm` compute? We work it out three ways, on data whose true line we know, and find that the
# textbook's way is not the one to give to a computer.

# %%
import numpy as np
import pandas as pd

import formulasmooth as fs

# %% [markdown]
# ## A line, plus noise
#
# The model is $y = \beta_0 + \beta_1 x + \varepsilon$, where the noise $\varepsilon$ has mean zero at every
# $x$. So the line is the *average* $y$ at each $x$. Noise with a mean of 1 could not be told from an
# intercept that was larger by 1.

# %%
rng = np.random.default_rng(1)
x = rng.uniform(0, 10, 50)
y = 3 + 0.5 * x + rng.normal(0, 1, 50)
data = pd.DataFrame({"x": x, "y": y})

fit = fs.lm("y ~ x", data)
fs.overlay(fit, truth=lambda d: 3 + 0.5 * d["x"], interval="confidence");

# %% [markdown]
# ## The closed form
#
# Least squares picks the line with the smallest sum of squared vertical distances to the points. Setting
# the two derivatives of that sum to zero gives
#
# $$\hat\beta_1 = \frac{S_{xy}}{S_{xx}} = \frac{\sum (x_i - \bar x)(y_i - \bar y)}{\sum (x_i - \bar x)^2},
# \qquad \hat\beta_0 = \bar y - \hat\beta_1 \bar x.$$

# %%
Sxy = np.sum((x - x.mean()) * (y - y.mean()))
Sxx = np.sum((x - x.mean()) ** 2)
slope = Sxy / Sxx

by_hand = [y.mean() - slope * x.mean(), slope]
pd.DataFrame({"truth": [3, 0.5], "closed form": by_hand, "lm": fit.coef}).join(fit.confint()).round(4)

# %% [markdown]
# The formula and `fs.lm` agree. Neither gives the truth, because 50 noisy points cannot, but the 95%
# intervals hold it.
#
# ## Through the means
#
# The formula for $\hat\beta_0$ says that the line passes through $(\bar x, \bar y)$. That is the same as
# saying that the residuals average zero, and it is the intercept's doing. `0 +` takes the intercept away.

# %%
origin = fs.lm("y ~ 0 + x", data)
ax = fs.overlay(fit, origin)
ax.plot(x.mean(), y.mean(), "k*", markersize=14, label="the means")
ax.legend();

# %%
centre = {"x": [x.mean()]}
print(f"mean of y:                       {y.mean():.4f}")
print(f"fit at the mean of x:            {fit.predict(centre).item():.4f}")
print(f"the same, without the intercept: {origin.predict(centre).item():.4f}")

# %% [markdown]
# ## The normal equations
#
# For more predictors, stack them as the columns of a *model matrix* $X$, with a column of ones for the
# intercept. The best fit leaves residuals at right angles to every column, $X^T(y - X\hat\beta) = 0$, so
#
# $$X^T X \hat\beta = X^T y.$$

# %%
X = fs.model_matrix("~ x", data)
np.linalg.solve(X.T @ X, X.T @ y).round(4)

# %% [markdown]
# ## Where the digits go
#
# A float holds about 16 digits. The *condition number* of $X$ is large when its columns are nearly
# dependent, and a condition number of $10^c$ can cost $c$ of those digits. Forming $X^T X$ squares it, so
# the normal equations can lose $2c$.
#
# QR avoids that. It writes $X = QR$, with orthonormal columns in $Q$ and a triangle $R$, and solves
# $R\hat\beta = Q^T y$.
#
# Here is a test with a known answer: a polynomial of degree 7 whose coefficients are all 1, with no noise.
# The data are whole numbers that a float holds exactly, so any error is the solver's.

# %%
steps = pd.DataFrame({"t": np.arange(21.0)})
powers = fs.model_matrix("~ poly(t, 7, raw=TRUE)", steps).to_numpy()
steps["y"] = powers.sum(axis=1)
print(f"condition number: {np.linalg.cond(powers):.0e}")

# %%
Q, R = np.linalg.qr(powers)
answers = {
    "normal equations": np.linalg.solve(powers.T @ powers, powers.T @ steps["y"]),
    "QR": np.linalg.solve(R, Q.T @ steps["y"]),
    "fs.lm": fs.lm("y ~ poly(t, 7, raw=TRUE)", steps).coef,
}
errors = pd.Series({name: np.abs(coef - 1).max() for name, coef in answers.items()})

# Rounding differs from one processor to the next, so we give ranges.
pd.cut(errors, [-1, 1e-12, 1e-5, np.inf], labels=["12 or more", "5 to 11", "4 or fewer"]).to_frame("digits")

# %% [markdown]
# The normal equations return an answer with few correct digits, and no complaint. QR keeps more. `fs.lm`
# uses QR, and when the columns are as ill-conditioned as these it also corrects the answer with residuals
# worked out in extended precision.
#
# Better still is to ask an easier question. Without `raw=TRUE`, `poly` gives the same curves from columns
# that are at right angles to each other.

# %%
print(f"condition number: {np.linalg.cond(fs.model_matrix('~ poly(t, 7)', steps)):.1f}")

# %% [markdown]
# ## From variables to columns
#
# "Linear" means linear in the coefficients. The columns of $X$ may be any functions of the input
# variables, and a formula is the recipe for them. Below, two variables make six columns: the ones, a log, an
# indicator for each species but the first, and their products, which give each species its own slope.

# %%
penguins = fs.datasets.load("penguins")
columns = fs.model_matrix("~ log(bill_length_mm) * species", penguins)
columns.loc[[0, 200, 300]].round(2).T

# %% [markdown]
# Those rows are an Adelie, a Gentoo and a Chinstrap. In the same way, one variable can make several
# columns, and then a linear model draws a curve. These are the stopping distances of cars in the 1920s.

# %%
cars = fs.datasets.load("cars")
formulas = ["dist ~ speed", "dist ~ speed + I(speed^2)", "dist ~ cut(speed, 4)"]
fs.overlay(*(fs.lm(formula, cars) for formula in formulas));

# %% [markdown]
# The line, the parabola and the staircase are all least squares, and differ only in $X$. Next,
# [the hat matrix](03_hat_matrix.ipynb) looks at the same fit from the side of the rows.
