# mgcv's and nlme's fits of smooths beside random terms and factors. Run from this folder: Rscript gam_groups.R
suppressMessages(library(mgcv))
set.seed(11)
n <- 300
d <- data.frame(x = runif(n), z = rnorm(n), g = sample(20, n, TRUE, prob = (1:20)^1.5), h = sample(6, n, TRUE))
f <- sin(2 * pi * d$x) + d$z / 3 + rnorm(20)[d$g] * 0.7 + rnorm(20)[d$g] * d$z / 3 + rnorm(6)[d$h] / 2
d$y <- f + rnorm(n) / 2
d$count <- rnbinom(n, 5, mu = exp(2 + f / 2))
d$yes <- rbinom(n, 1, plogis(f))
d$amount <- rgamma(n, 4) / 4 * exp(f / 2)
d$share <- rbeta(n, 12 * plogis(f / 2), 12 * plogis(-f / 2))
d$rain <- rTweedie(exp(f / 2), 1.4, 1)
d$w <- 1 + 1:n %% 3
d <- signif(d, 6)
coded <- transform(d, g = factor(g), h = factor(h))

# `terms` are as formulasmooth writes them, and `theirs` as mgcv does.
one <- function(response, terms, theirs, name = "gaussian", family = gaussian(), method = "reml", select = FALSE) {
  fit <- gam(as.formula(paste(response, "~ z +", theirs)), family, coded, select = select,
             method = c(reml = "REML", ml = "ML", gcv = "GCV.Cp")[[method]])
  link <- predict(fit, coded[1:8, ], se.fit = TRUE)
  list(formula = paste(response, "~ z +", terms), family = name, method = method, select = select,
       link = link$fit, se = link$se.fit, edf = sum(fit$edf), z = summary(fit)$p.table["z", 1:2],
       test = summary(fit)$s.table[1, 1:3], score = fit$gcv.ubre, aic = AIC(fit))
}
BAR <- "s(x) + (1 | g)"
RE <- "s(x) + s(g, bs = 're')"
cases <- list(
  one("y", BAR, RE), one("y", BAR, RE, method = "ml"), one("y", BAR, RE, method = "gcv"),
  one("y", BAR, RE, select = TRUE),
  one("y", "s(x, bs = 'cc') + (z || g) + (1 | h)", "s(x, bs = 'cc') + s(g, bs = 're') + s(g, z, bs = 're') + s(h, bs = 're')"),
  one("y", "s(x, sp = 0.01) + (1 | h / g)", "s(x, sp = 0.01) + s(h, bs = 're') + s(h, g, bs = 're')"),
  one("y", "s(x) | g + h", "s(x) + g + h"), one("y", "s(x) | g + h", "s(x) + g + h", method = "gcv"),
  one("y", "s(x) | g", "s(x) + g", method = "ml"), one("y", "s(x) + (1 | g) | h", paste(RE, "+ h")),
  one("count", BAR, RE, "poisson", poisson()), one("count", BAR, RE, "quasipoisson", quasipoisson()),
  one("count", BAR, RE, "negative_binomial", nb()), one("count", "s(x) | g", "s(x) + g", "poisson", poisson(), "gcv"),
  one("yes", BAR, RE, "binomial", binomial()), one("amount", BAR, RE, "gamma", Gamma("log")),
  one("amount", "s(x) | g", "s(x) + g", "gamma", Gamma("log"), "gcv"),
  one("share", BAR, RE, "beta", betar()), one("share", "s(x) | g", "s(x) + g", "beta", betar()),
  one("y", BAR, RE, "student_t", scat()), one("rain", BAR, RE, "tweedie", tw()))

correlated <- gamm(y ~ z + s(x), random = list(g = ~z), data = coded, method = "REML")
components <- nlme::VarCorr(correlated$lme)
last <- nrow(components)
jsonlite::write_json(list(
  data = d, cases = cases,
  correlated = list(fitted = unname(fitted(correlated$lme))[1:8],
                    sdcor = as.numeric(c(components[last - 2:1, 2], components[last - 1, 3], components[last, 2])))
), "gam_groups.json", dataframe = "columns", auto_unbox = TRUE, digits = I(8))
