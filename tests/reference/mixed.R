# Writes mixed.json: lmerTest's and lme4's results on unbalanced data. Run from this folder: Rscript mixed.R
suppressMessages(library(lmerTest))
set.seed(3)
n <- 120
d <- data.frame(g = sample(14, n, TRUE, 1:14), h = sample(letters[1:5], n, TRUE), a = sample(c("p", "q", "r"), n, TRUE),
                x = round(rnorm(n, 3), 1), w = sample(4, n, TRUE))
d$b <- ifelse(d$g %% 2 == 0, "even", "odd")
eta <- rnorm(14)[d$g] + rnorm(14, 0, 0.5)[d$g] * (d$x - 3) + rnorm(5)[factor(d$h)] + (d$a == "q") / 2
d$y <- round(eta + rnorm(n), 2)
d$k <- rbinom(n, d$w, plogis(eta))
d$count <- rnbinom(n, 3, mu = d$w * exp(eta / 2 + 1))
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
converged <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
table_of <- function(x) unname(as.matrix(x))

common <- function(m, call) {
  components <- as.data.frame(VarCorr(m))
  effects <- as.data.frame(ranef(m))
  first <- effects[effects$grpvar == effects$grpvar[1], ]
  list(call = call, coefficients = unname(coef(summary(m))), components = components, groups = I(names(ranef(m))),
       levels = rownames(ranef(m)[[1]]), effects = first$condval, effect_sd = first$condsd,
       information = c(logLik(m), AIC(m), BIC(m), df.residual(m)), singular = isSingular(m),
       fitted = unname(fitted(m))[1:8], hat = unname(suppressWarnings(hatvalues(m)))[1:8],
       population = unname(predict(m, d[1:8, ], re.form = NA, type = "response")))
}
linear <- function(text, reml = TRUE, weighted = FALSE) {
  m <- do.call(lmer, list(as.formula(text), d, reml, tight, weights = if (weighted) d$w))
  tests <- function(type) table_of(anova(m, type = type)[c("NumDF", "DenDF", "F value", "Pr(>F)")])
  c(common(m, c(list(formula = text, reml = reml), if (weighted) list(weights = "w"))),
    list(anova = lapply(1:3, tests), drop1 = table_of(drop1(m)[c("NumDF", "DenDF", "F value", "Pr(>F)")]),
         se = if (!weighted && reml && length(getME(m, "cnms")) == 1) unname(predict(m, d[1:8, ], se.fit = TRUE)$se.fit) else NA))
}
# glmer.nb cannot run with the tight tolerance, so this makes its search over theta.
most_likely <- function(text) {
  at <- function(log_theta) do.call(glmer, list(as.formula(text), d, MASS::negative.binomial(exp(log_theta)), converged))
  at(optimize(function(log_theta) logLik(at(log_theta)), c(0, 2), maximum = TRUE, tol = 1e-5)$maximum)
}
general <- function(text, family, link = NULL) {
  m <- if (family == "negative_binomial") most_likely(text)
       else do.call(glmer, list(as.formula(text), d, get(family)(link), converged))
  c(common(m, c(list(formula = text, family = family), if (!is.null(link)) list(link = link))),
    list(theta = if (family == "negative_binomial") getME(m, "glmer.nb.theta") else NA,
         wald = table_of(car::Anova(m)[c("Df", "Chisq", "Pr(>Chisq)")])))
}

small <- lmer(y ~ x + (1 | g), d, control = tight)
large <- lmer(y ~ x + a + (x | g), d, control = tight)
counts <- glmer(count ~ x + a + (1 | g), d, poisson, converged)
# A sample whose restricted likelihood has two maxima.
twin <- data.frame(
  g = c(1, 2, 3, 4, 5, 5, 1, 5, 1, 2, 1, 1, 5, 5, 5, 1, 1, 5, 5, 5, 2, 5, 5, 5, 1, 5, 5, 5, 5, 5, 5, 5, 5,
    5, 5, 1, 5, 5, 5, 5, 5, 5, 5, 1, 5, 5, 1, 1, 5, 5),
  x = c(2.9, 3, -0.8, 1.1, 0.9, 2.2, 2.7, 0.6, 2.6, 1.8, 0.1, 2.6, 1.3, 0.1, 0.7, 1.2, 0.9, 1.2, 2.4, 1.6,
    1.3, 1.4, 2.4, 4.1, 2.4, 1.6, 0, 2.9, 1.2, 1.7, 2.4, 2.4, 1.1, 2, 3.3, 1.4, 2.3, 2.7, 1.1, 1.8, 1.5,
    1.9, 2.3, 0.8, 2, 3.4, 0, 0.1, 0.7, 1.7),
  z = c(4.1, 1.3, 0.3, 2, 0.1, 1.7, 0.3, 1.1, 2.7, 1.7, 0.5, 0.3, 1.3, 2.1, 1.2, 3, 0.2, 0.3, 0, 0.5, 0.1,
    1.1, 3.1, 0, 1.8, 0.9, 0.6, 2.1, 0.5, 0.1, 0.1, 0.8, 0.6, 0.9, 1.1, 0.6, 0.9, 0, 0.2, 1.2, 0, 0, 2, 1,
    0.4, 2.1, 1.1, 0.9, 1.3, 0.3),
  y = c(49, -83, -27, 25, -141, -130, 54, -138, 51, -72, 32, 49, -132, -133, -125, 45, 33, -115, -121, -134,
    -58, -119, -116, -117, 49, -133, -123, -106, -143, -125, -138, -112, -121, -147, -112, 59, -112, -122,
    -137, -122, -140, -106, -132, 33, -121, -115, 49, 48, -112, -133))
out <- list(
  two_maxima = list(data = twin, log_likelihood = c(logLik(lmer(y ~ x + z + (x | g), twin)))),
  data = d,
  linear = list(
    linear("y ~ x * a + a * b + (x | g)"), linear("y ~ x + a + (1 | h) + (x || g)", weighted = TRUE),
    linear("y ~ x + a * b + (1 | h / g) + offset(w / 4)", reml = FALSE), linear("y ~ 0 + b + x + (0 + a | g) + (1 | h)"),
    linear("w ~ x + a + (1 | g) + (1 | h)")),
  general = list(
    general("cbind(k, w - k) ~ x + a + (1 | g) + (1 | h)", "binomial", "logit"),
    general("cbind(k, w - k) ~ x + a + (1 | g)", "binomial", "probit"),
    general("count ~ x * a + offset(log(w)) + (x | g)", "poisson", "log"),
    general("count ~ x + a + offset(log(w)) + (1 | g)", "negative_binomial")),
  ratio = table_of(anova(large, small, lm(y ~ x, d))[c(1:4, 6:8)]),
  hypothesis = unlist(contestMD(large, rbind(c(0, 1, 0, 0), c(0, 0, 1, -1)), rhs = c(0.1, 0))[c("DenDF", "F value", "Pr(>F)")]),
  drop1 = table_of(drop1(counts, test = "Chisq")))
jsonlite::write_json(out, "mixed.json", dataframe = "columns", auto_unbox = TRUE, digits = I(8), na = "null")
