# The coordinates of what plot.lm and termplot draw.
mtcars <- read.csv("../../datasets/mtcars.csv")

diagnostics <- function(fit) {
  glm <- inherits(fit, "glm")
  x <- unname(predict(fit))
  y <- unname(residuals(fit, type = "pearson"))
  pearson <- unname(if (glm) rstandard(fit, type = "pearson") else rstandard(fit))
  list(
    x = x, y = y, trend = lowess(x, y, iter = if (glm) 0 else 3), standard = unname(rstandard(fit)),
    pearson = pearson, hat = unname(hatvalues(fit)), normal = qnorm(ppoints(length(x)))
  )
}

terms <- function(fit) {
  found <- predict(fit, type = "terms", se.fit = TRUE)
  parts <- list(fit = found$fit, se = found$se.fit, partial = residuals(fit, type = "partial"))
  lapply(parts, function(part) as.list(as.data.frame(part)))
}

larger <- lm(mpg ~ log(hp) + poly(wt, 2) + qsec + factor(cyl), mtcars)
jsonlite::write_json(
  list(
    weighted = diagnostics(lm(mpg ~ wt + hp, mtcars, weights = qsec)),
    poisson = diagnostics(glm(carb ~ wt + hp, poisson, mtcars, control = list(epsilon = 1e-14))),
    terms = terms(larger), t = qt(0.975, df.residual(larger))
  ),
  "plots.json", digits = 12, auto_unbox = TRUE
)
