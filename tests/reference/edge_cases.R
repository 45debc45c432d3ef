# Sandwich errors of MASS::rlm, and the AIC of a Tweedie gam. Run from this folder: Rscript edge_cases.R
suppressMessages({library(MASS); library(sandwich); library(mgcv)})

sandwiches <- function(psi) {
  fit <- rlm(mpg ~ wt + hp, mtcars, psi = psi, acc = 1e-13, maxit = 1000)
  covariances <- sapply(c("HC0", "HC1", "HC3"), function(type) vcovHC(fit, type), simplify = FALSE)
  covariances$clustered <- vcovCL(fit, mtcars$carb, type = "HC1")
  lapply(covariances, function(v) unname(sqrt(diag(v))))
}

tweedie <- function(method) {
  f <- pmax(Ozone - 10, 0) ~ s(Temp)
  c(AIC(gam(f, Tweedie(1.4, "log"), airquality, method = method)),
    AIC(gam(f, Tweedie(1.4, "log"), airquality, weights = Month, method = method)))
}

cases <- list(rlm = lapply(list(huber = psi.huber, bisquare = psi.bisquare), sandwiches),
              tweedie = lapply(list(gcv = "GCV.Cp", reml = "REML"), tweedie))
jsonlite::write_json(cases, "edge_cases.json", digits = 12)
