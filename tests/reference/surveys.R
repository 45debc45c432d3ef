# Errors of stratified samples, from survey::svyglm. Run from this folder: Rscript surveys.R
library(survey)
set.seed(1)
n <- 160
d <- data.frame(h = sample(letters[1:6], n, TRUE), psu = sample(4, n, TRUE), x = round(rnorm(n), 2), f = sample(c("u", "v", "w"), n, TRUE))
d$psu[d$h == "a"] <- 1 + d$psu[d$h == "a"] %% 2
d$y <- round(d$x + rnorm(24)[as.integer(interaction(d$h, d$psu))] + rexp(n), 2)
d$b <- as.integer(d$y > 1); d$k <- rpois(n, exp(d$y / 3)); d$w <- round(exp(rnorm(n, 8)), 1)
# Whole clusters are lost to missing values, one of them from a stratum of two, and so is a whole stratum.
d$gappy <- ifelse((d$h %in% c("a", "c") & d$psu == 1) | d$h == "f" | runif(n) < 0.1, NA, d$x)
d$domain <- d$w * (d$psu != 2 & d$x > -1)
case <- function(formula, family, weights, clustered) {
  design <- svydesign(if (clustered) ~psu else ~1, strata = ~h, weights = d[[weights]], nest = TRUE, data = d)
  m <- suppressWarnings(svyglm(as.formula(formula), design, family = family, control = list(epsilon = 1e-14)))
  table <- suppressWarnings(coef(summary(m)))
  list(formula = formula, family = family, weights = weights, clustered = clustered, vcov = unname(vcov(m)), df = m$df.residual,
       p = unname(table[, 4]), limits = unname(confint(m)), joint = c(regTermTest(m, ~f)$p))
}
cases <- lapply(c(TRUE, FALSE), function(clustered) list(
  case("y ~ x + f", "gaussian", "w", clustered), case("y ~ gappy + f", "gaussian", "w", clustered),
  case("y ~ x + f", "gaussian", "domain", clustered), case("b ~ gappy + f", "quasibinomial", "w", clustered),
  case("b ~ x + f", "binomial", "w", clustered), case("k ~ x + f", "poisson", "w", clustered)))
cox <- svycoxph(Surv(exp(y), k > 0) ~ x + f, svydesign(~psu, strata = ~h, weights = ~w, nest = TRUE, data = d))
jsonlite::write_json(list(data = d, cases = do.call(c, cases), cox = unname(vcov(cox))), "surveys.json",
                     digits = I(10), auto_unbox = TRUE, dataframe = "columns", na = "null")
