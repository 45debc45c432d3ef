# mgcv's k.check, tests, concurvity and slopes, at fixed penalties. Run from this folder.
library(mgcv)
set.seed(2)
n <- 200
d <- data.frame(x = round(runif(n), 4), w = round(10 * runif(n), 4), g = factor(sample(letters[1:3], n, TRUE)))
d$z <- round(d$x^2 + rnorm(n, 0, 0.3), 4)
d$y <- round(sin(12 * d$x) + d$z * d$w / 5 + rnorm(n, 0, 0.4), 4)
d$count <- rpois(n, exp(1 + d$y / 3))
case <- function(formula, family = "gaussian") {
  fit <- gam(as.formula(formula), family, d)
  at <- function(step) predict(fit, transform(d[1:4, ], x = x + step), type = "lpmatrix")
  slope <- (at(1e-6) - at(-1e-6)) / 2e-6
  list(formula = formula, family = family, check = unname(k.check(fit, n.rep = 2000)),
       tests = unname(summary(fit)$s.table), full = t(concurvity(fit)), pairs = concurvity(fit, full = FALSE),
       slope = c(slope %*% coef(fit)), se = unname(sqrt(rowSums(slope %*% vcov(fit) * slope))))
}
cases <- list(
  case("y ~ s(x, k=4, sp=0.1) + s(z, bs='cr', sp=5) + s(w, sp=1)"),
  case("y ~ s(x, sp=0.01) + te(z, w, sp=c(1, 3))"),
  case("count ~ s(x, z, k=15, sp=0.1) + s(w, sp=1)", "poisson"),
  case("y ~ w + g + s(x, by=g, k=5, sp=0.1)"),
  case("y ~ s(x, sp=0.1) + s(g, bs='re', sp=2)"),
  case("count ~ s(x, bs='cc', sp=9) + s(g, bs='re', sp=2) + s(g, w, bs='re', sp=50)", "poisson"))
writeLines(jsonlite::toJSON(list(data = d, cases = cases), dataframe = "columns", auto_unbox = TRUE,
                            digits = I(9), na = "null"), "gam_checks.json")
