# mgcv's penalties, summaries and comparisons of fits in several families. Run from this folder: Rscript gam_tests.R
suppressMessages(library(mgcv))
d <- na.omit(read.csv("../../datasets/airquality.csv"))
families <- list(poisson = poisson, gamma = function() Gamma("log"), negative_binomial = nb, quasipoisson = quasipoisson)
one <- function(name, method) {
  fit <- function(f) gam(f, families[[name]](), d, method = c(gcv = "GCV.Cp", reml = "REML")[[method]],
                         control = list(newton = list(conv.tol = 1e-9)))  # the default stops short of a line
  large <- fit(Ozone ~ factor(Month) + s(Wind, k = 5) + s(Temp, k = 5))
  small <- fit(Ozone ~ factor(Month) + s(Wind, k = 5))
  s <- summary(large)
  list(family = name, method = method, sp = unname(large$sp), parametric = unname(s$p.table), terms = c(s$pTerms.table),
       smooths = unname(s$s.table),
       models = unname(as.matrix(anova(small, large, test = if (large$scale.estimated) "F" else "Chisq"))))
}
cases <- Map(one, names(families), c("gcv", "reml", "reml", "gcv"), USE.NAMES = FALSE)
jsonlite::write_json(cases, "gam_tests.json", digits = I(6), auto_unbox = TRUE, na = "null")
