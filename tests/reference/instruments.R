# Reference values for instruments and absorbed slopes. Run from this folder: Rscript instruments.R
suppressMessages({ library(jsonlite); library(AER); library(fixest) })
setFixest_notes(FALSE)
set.seed(11)
n <- 150
d <- data.frame(firm = sample(14, n, TRUE), year = sample(2001:2009, n, TRUE), city = sample(letters[1:9], n, TRUE),
                g = sample(c("a", "b", "c"), n, TRUE), x = rnorm(n), z1 = rnorm(n), z2 = rexp(n), wt = sample(4, n, TRUE))
u <- rnorm(n)
d$w1 <- d$z1 + d$z2 / 2 + d$x / 3 + u + rnorm(n)
d$w2 <- d$z2 - d$z1 / 2 + (d$g == "b") - u / 2 + rnorm(n)
d$y <- d$x + d$w1 - d$w2 + rnorm(14)[d$firm] * (d$year - 2004) / 4 + u * (1 + d$z2)
d$count <- rpois(n, exp(1.5 + d$x / 3 + rnorm(14, sd = 0.1)[d$firm] * (d$year - 2005)))
for (name in c("x", "z1", "z2", "w1", "w2", "y")) d[[name]] <- round(d[[name]], 3)
d$z1[7] <- NA
d$x[20] <- NA

by_aer <- function(exogenous, endogenous, instruments, weights = NULL) {
  d$w <- if (is.null(weights)) rep(1, n) else d[[weights]]
  m <- ivreg(as.formula(sprintf("y ~ %s + %s | %s + %s", exogenous, endogenous, exogenous, instruments)), data = d, weights = w)
  plain <- summary(m, diagnostics = TRUE)
  robust <- summary(m, vcov = function(fit) vcovHC(fit, "HC1"), diagnostics = TRUE)
  out <- list(formula = sprintf("y ~ %s | %s ~ %s", exogenous, endogenous, instruments), weights = weights,
              coef = I(unname(coef(m))), vcov = unname(vcov(m)), sigma = m$sigma, r_squared = plain$r.squared,
              f = plain$waldtest[1], tests = unname(plain$diagnostics), robust_tests = unname(robust$diagnostics),
              hc1 = unname(vcovHC(m, "HC1")), clustered = unname(vcovCL(m, d$firm[-m$na.action], "HC1")))
  if (is.null(weights)) c(out, list(hat = unname(hatvalues(m)), hc3 = unname(vcovHC(m, "HC3")))) else out
}
aer <- list(by_aer("x", "w1", "z1"), by_aer("x + g", "w1", "z1 + z2", "wt"), by_aer("x", "w1 + w2", "z1 + z2 + g"),
            by_aer("x", "w1 + w1:x", "z1 + z1:x + log(z2)"), by_aer("1", "w1", "z1 + I(z2^2)"))

by_fixest <- function(text, weights = NULL, family = NULL) {
  w <- if (is.null(weights)) rep(1, n) else d[[weights]]
  d$year <- d$year - 2005  # fixest's iterations lose digits on a calendar year
  m <- if (is.null(family)) feols(as.formula(text), d, weights = w, fixef.tol = 1e-11)
       else feglm(as.formula(text), d, family, fixef.tol = 1e-11, glm.tol = 1e-12)
  list(formula = text, weights = weights, family = family, names = I(sub("^fit_", "", names(coef(m)))),
       coef = I(unname(coef(m))), residuals = unname(resid(m)),
       by_firm = I(unname(se(m, cluster = ~firm))), by_city = I(unname(se(m, cluster = ~city))))
}
fixest <- list(by_fixest("y ~ x | firm + year | w1 ~ z1"), by_fixest("y ~ 1 | firm | w1 + w2 ~ z1 + z2 + g", "wt"),
               by_fixest("y ~ x + w1 | firm[year]"), by_fixest("y ~ x | firm[year] + year", "wt"),
               by_fixest("y ~ x | firm[year, z2] + city"), by_fixest("y ~ x | firm + city[year]"),
               by_fixest("y ~ x | firm[year] + city | w1 ~ z1 + z2"), by_fixest("count ~ x | firm[year]", family = "poisson"))
write_json(list(data = d, aer = aer, fixest = fixest), "instruments.json", digits = 12, auto_unbox = TRUE, null = "null",
           na = "null", dataframe = "columns")
