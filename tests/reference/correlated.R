# Correlated errors by nlme, mgcv::gamm, geepack and pbkrtest, on seeded data with gaps and on a real trial.
suppressMessages({library(nlme); library(mgcv); library(geepack); library(lme4); library(pbkrtest)})
set.seed(1)
d <- expand.grid(visit = 1:5, id = 1:36)
d$site <- (d$id - 1) %/% 4 + 1
d$arm <- c("a", "b", "c")[d$id %% 3 + 1]
d$x <- round(runif(180, 1, 5), 2)
d$time <- d$visit + round(runif(180, -0.4, 0.4), 2)
d$w <- sample(c(0.5, 1, 2), 180, TRUE)
noise <- c(replicate(36, arima.sim(list(ar = 0.6), 5)))
d$y <- round(sin(2 * d$x) + d$visit / 4 + rnorm(9)[d$site] + rnorm(36)[d$id] * d$visit / 4 + noise * (1 + d$visit / 5), 2)
d$swing <- round(d$x + c(replicate(36, arima.sim(list(ar = -0.5), 5))), 2)
d$count <- rpois(180, exp(d$y / 3)); d$event <- 1 * (d$y > 1); d$amount <- round(exp(d$y / 3), 3)
whole <- d
d <- d[runif(180) > 0.15 & !(d$id == 7 & d$visit > 1), ]
blues <- na.omit(read.csv("../../datasets/blues.csv"))
frames <- list(whole = whole, gaps = d, blues = blues)
errors <- function(v) unname(sqrt(diag(as.matrix(v))))
tight <- glsControl(tolerance = 1e-10, msTol = 1e-12, msMaxIter = 500)
correlation <- function(m) if (!is.null(m$modelStruct$corStruct)) unname(coef(m$modelStruct$corStruct, FALSE))

least_squares <- function(data, formula, ours, ..., method = "REML") {
  m <- do.call(gls, list(as.formula(formula), frames[[data]], ..., method = method, control = tight))
  list(data = data, formula = formula, options = c(ours, reml = method == "REML"), coef = unname(coef(m)),
       # nlme widens the errors of a fit by maximum likelihood, as though sigma had n - p df.
       error = errors(vcov(m)) * if (method == "ML") sqrt(1 - length(coef(m)) / nobs(m)) else 1,
       sigma = m$sigma, correlation = correlation(m), log_likelihood = c(logLik(m)), aic = AIC(m),
       normalised = unname(residuals(m, "normalized")))
}
mixed <- function(formula, random, ours, structure, method = "REML") {
  m <- lme(y ~ x + visit, d, random, structure, method = method, control = lmeControl(msMaxIter = 500, msTol = 1e-12))
  list(formula = formula, options = list(correlation = ours, reml = method == "REML"), coef = unname(fixef(m)),
       error = errors(vcov(m)), correlation = correlation(m), log_likelihood = c(logLik(m)), fitted = unname(fitted(m)))
}
additive <- function(formula, ours, structure, random = NULL, method = "REML") {
  m <- gamm(y ~ s(x) + visit, data = d, correlation = structure, random = random, method = method)
  list(formula = formula, options = list(correlation = ours, method = tolower(method)), correlation = correlation(m$lme),
       fitted = unname(fitted(m$lme)), edf = sum(m$gam$edf[-(1:2)]), sigma = m$lme$sigma)
}
equations <- function(data, y, family, ours, structure, weights = NULL) {
  own <- frames[[data]]; own$prior <- if (is.null(weights)) 1 else own[[weights]]; formula <- paste(y, "~ x + arm")
  m <- geeglm(as.formula(formula), family, own, weights = prior, id = id, waves = visit, corstr = structure, control = geese.control(1e-10, 100))
  list(data = data, formula = formula, family = tolower(family$family), link = family$link, correlation = ours, weights = weights,
       coef = unname(coef(m)), error = errors(vcov(m)), alpha = unname(m$geese$alpha), dispersion = unname(m$geese$gamma) * mean(m$prior.weights))
}
adjusted <- function(formula, rows) {
  m <- lmerTest::lmer(as.formula(formula), d[d$id <= rows, ], control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
  table <- coef(summary(m, ddf = "Kenward-Roger")); test <- KRmodcomp(m, diag(5)[4:5, ])$test
  list(formula = formula, last = rows, error = unname(table[, 2]), df = unname(table[, 3]), f = test$stat[1], den_df = test$ddf[1])
}

jsonlite::write_json(list(
  whole = whole, gaps = d,
  gls = list(
    least_squares("gaps", "y ~ x + arm", list(correlation = "ar1(visit | id)"), corAR1(form = ~ visit | id)),
    least_squares("gaps", "swing ~ x", list(correlation = "ar1(visit | id)"), corAR1(-0.3, ~ visit | id)),
    least_squares("gaps", "y ~ x", list(correlation = "ar1(time | id)"), corCAR1(form = ~ time | id), method = "ML"),
    least_squares("gaps", "y ~ x", list(correlation = "exchangeable(id)", weights = "w"), corCompSymm(form = ~ 1 | id), varFixed(~ I(1 / w))),
    least_squares("gaps", "y ~ x", list(dispersion = "~ log(x)"), weights = varPower(form = ~x)),
    least_squares("gaps", "y ~ x", list(correlation = "ar1(visit | id)", dispersion = "~ visit"), corAR1(form = ~ visit | id), varExp(form = ~visit)),
    least_squares("blues", "bdi ~ baseline + arm * factor(month)", list(correlation = "unstructured(month | patient)", dispersion = "~ factor(month)"),
                  corSymm(form = ~ I(month / 2) | patient), varIdent(form = ~ 1 | month))),
  lmer = list(
    mixed("y ~ x + visit + (1 | site)", ~ 1 | site, "ar1(visit | id)", corAR1(form = ~ visit | site / id)),
    mixed("y ~ x + visit + (0 + visit | id)", ~ 0 + visit | id, "ar1(visit | id)", corAR1(form = ~ visit | id), "ML"),
    mixed("y ~ x + visit + (1 | site) + (0 + visit | id)", list(site = ~1, id = ~ 0 + visit), "ar1(time | id)", corCAR1(form = ~ time | site / id)),
    mixed("y ~ x + visit + (1 | site)", ~ 1 | site, "unstructured(visit | id)", corSymm(form = ~ visit | site / id))),
  gam = list(
    additive("y ~ s(x) + visit", "ar1(visit | id)", corAR1(form = ~ visit | id)),
    additive("y ~ s(x) + visit", "exchangeable(id)", corCompSymm(form = ~ 1 | id), method = "ML"),
    additive("y ~ s(x) + visit + (1 | site)", "ar1(visit | id)", corAR1(form = ~ visit | site / id), list(site = ~1))),
  gee = list(
    equations("gaps", "event", binomial(), "exchangeable(id)", "exchangeable"),
    equations("gaps", "event", binomial("probit"), "independence(id)", "independence"),
    equations("gaps", "count", poisson(), "ar1(visit | id)", "ar1"),
    equations("gaps", "swing", gaussian(), "ar1(visit | id)", "ar1"),
    equations("gaps", "amount", Gamma("log"), "exchangeable(id)", "exchangeable"),
    equations("gaps", "amount", Gamma("log"), "exchangeable(id)", "exchangeable", "w"),
    equations("gaps", "count", poisson(), "ar1(visit | id)", "ar1", "w"),
    equations("whole", "count", poisson(), "unstructured(visit | id)", "unstructured", "w"),
    equations("gaps", "cbind(count, visit)", binomial(), "exchangeable(id)", "exchangeable"),
    equations("whole", "event", binomial(), "unstructured(visit | id)", "unstructured")),
  kenward_roger = list(
    adjusted("y ~ x + visit + arm + (1 | id)", 9), adjusted("y ~ x + visit + arm + (visit | id)", 20),
    adjusted("y ~ x + visit + arm + (1 | site) + (1 | id)", 24), adjusted("y ~ x + time + arm + (1 | visit) + (1 | id)", 12))
), "correlated.json", digits = I(9), auto_unbox = TRUE, dataframe = "columns", null = "null")
