# mgcv::gam with cubic regression splines. Run from this folder: Rscript gam.R
suppressMessages(library(mgcv))
set.seed(8)
n <- 150
d <- data.frame(x = runif(n), z = rnorm(n), g = sample(c("a", "b", "c"), n, TRUE), w = sample(1:4, n, TRUE))
d$near <- d$x + rnorm(n, sd = 0.12)
d$noise <- rnorm(n)
d$line <- 1 + 2 * d$x + rnorm(n, sd = 0.3)
d$y <- sin(6 * d$x) * (1 + (d$g == "b")) + d$z^2 / 2 + (d$g == "c") + rnorm(n, sd = 0.5)
d[] <- lapply(d, function(v) if (is.numeric(v)) round(v, 3) else factor(v))
d$o <- ordered(d$g)
new <- data.frame(x = c(-0.3, 0.2, 0.55, 1.4), z = c(0, -4, 1, 4), near = c(0, 0.3, 0.5, 1), g = c("a", "b", "c", "b"))
new$o <- new$g

one <- function(formula, method, weights = NULL, identified = TRUE) {
  f <- as.formula(gsub("\\bs\\(([^)]*)\\)", "s(\\1, bs = 'cr')", formula))
  fit <- do.call(gam, list(f, data = d, weights = if (!is.null(weights)) d[[weights]],
                           method = c(gcv = "GCV.Cp", reml = "REML")[[method]]))
  s <- summary(fit)
  p <- predict(fit, new, se.fit = TRUE)
  terms <- predict(fit, new, type = "terms", se.fit = TRUE)
  out <- list(formula = formula, method = method, weights = weights, edf = sum(fit$edf), sigma = sqrt(fit$sig2),
              hat = head(fit$hat, 6), fit = c(p$fit), se = c(p$se.fit), adj_r_squared = s$r.sq)
  if (!identified) return(out)
  c(out, list(score = unname(fit$gcv.ubre), names = I(names(coef(fit))), coef = I(unname(coef(fit))),
              std_error = I(unname(s$se)), smooths = I(rownames(s$s.table)), table = unname(s$s.table),
              term_names = I(colnames(terms$fit)), terms = unname(terms$fit), term_se = unname(terms$se.fit)))
}
cases <- list(
  one("line ~ s(x)", "gcv"), one("line ~ s(x)", "reml"),
  one("noise ~ s(x) + s(z)", "gcv"), one("noise ~ s(x) + s(z)", "reml"),
  one("y ~ s(x) + s(near) + s(z)", "gcv"), one("y ~ s(x) + s(near) + s(z)", "reml"),
  one("y ~ g + s(x, k = 15) + s(z, k = 5)", "gcv", "w"), one("y ~ g + s(x, k = 15) + s(z, k = 5)", "reml", "w"),
  one("y ~ g + s(x, by = g)", "gcv"), one("y ~ s(x, by = g) + s(z)", "reml"),
  one("y ~ g + s(x) + s(x, by = o)", "reml"),
  one("y ~ s(x, by = z) + s(near)", "reml"),
  one("y ~ s(x) + offset(z)", "gcv"), one("y ~ 0 + g + s(x)", "reml"),
  one("y ~ x + s(x)", "gcv", identified = FALSE),
  one("y ~ z + I(2 * z) + s(x)", "gcv", identified = FALSE),
  one("y ~ x + g", "gcv", identified = FALSE)
)
jsonlite::write_json(list(data = d[names(d) != "o"], new = new, cases = cases), "gam.json",
                     digits = I(7), auto_unbox = TRUE, dataframe = "columns", null = "null")
