# MASS::lm.ridge on mtcars. Run from this folder: Rscript ridge.R
library(MASS)
mtcars <- read.csv("../../datasets/mtcars.csv")
one <- function(formula, penalty, rows = nrow(mtcars)) {
  fit <- lm.ridge(as.formula(formula), head(mtcars, rows), lambda = penalty)
  list(formula = formula, penalty = penalty, rows = rows, coef = I(unname(coef(fit))))
}
cases <- list(
  one("mpg ~ wt + hp + disp", 2.5),
  one("mpg ~ wt + hp", 0),
  one("mpg ~ wt * factor(cyl) + poly(qsec, 2)", 0.3),
  one("mpg ~ 0 + wt + hp + qsec", 4),
  one("mpg ~ wt + hp + offset(log(disp))", 10),
  one("mpg ~ wt + hp + I(2 * wt - hp)", 1),
  one("mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear + carb", 0.5, rows = 7)
)
jsonlite::write_json(cases, "ridge.json", digits = I(13), auto_unbox = TRUE)
