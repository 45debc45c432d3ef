# Marginal means and their contrasts from emmeans, average slopes from marginaleffects, and Tukey's distribution.
suppressMessages({library(emmeans); library(marginaleffects); library(sandwich); library(splines); library(jsonlite)})
emm_options(msg.interaction = FALSE, msg.nesting = FALSE, lmer.df = "satterthwaite")
set.seed(17)

n <- 150
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 4), 2), w = round(runif(n, 0.3, 3), 2),
                g = sample(c("a", "b", "c", "d"), n, TRUE, 4:1 + 2), h = sample(c("p", "q", "r"), n, TRUE, 3:5),
                k = sample(c(5, 10), n, TRUE, 2:3), one = rbinom(n, 1, 0.4),
                site = sprintf("s%02d", sample(12, n, TRUE)))
d$e <- ifelse(d$g == "c" & d$h == "r", "p", d$h)  # g by e has an empty cell
eta <- with(d, 0.6 * x + sin(2 * z) / 2 + 0.5 * (g == "b") + 0.4 * x * (h == "q") + 0.3 * one + rnorm(12, 0, 0.6)[factor(site)])
d$y <- round(4 + eta + rnorm(n, sd = 0.7), 3)
d$hit <- rbinom(n, 1, plogis(eta - 0.3))
d$count <- rpois(n, d$w * exp(eta / 2 + 0.5))
d$time <- round(rgamma(n, 6, 6 / exp(eta / 4)), 3)
d$wins <- rbinom(n, 3 + 2 * d$k, plogis(eta - 1)); d$losses <- 3 + 2 * d$k - d$wins
data <- d
for (name in c("g", "h", "e", "site")) d[[name]] <- factor(d[[name]])
exact <- glm.control(1e-13, 100)

cases <- list()
add <- function(fit, call, table, tolerance) {
  cases[[length(cases) + 1]] <<- list(fit = fit, call = call, tolerance = tolerance, want = table)
}
from_emmeans <- function(grid, ...) {
  s <- as.data.frame(summary(grid, infer = TRUE, ...))
  at <- match("SE", names(s))
  out <- list(estimate = s[[at - 1]], std_error = s$SE, df = s$df, lower = s[[at + 2]], upper = s[[at + 3]])
  if ("contrast" %in% names(s)) out$p_value <- s$p.value
  lapply(out, I)
}
# `fit` and `call` are Python. The fit is on the frame d.
grid_case <- function(fit, call, grid, ..., tolerance = 1e-6) add(fit, call, from_emmeans(grid, ...), tolerance)
slope_case <- function(fit, call, model, ..., tolerance = 2e-4) {
  s <- avg_slopes(model, ..., numderiv = list("fdcenter", eps = 1e-4))
  add(fit, call, list(estimate = I(s$estimate), std_error = I(s$std.error)), tolerance)
}

f <- "lm('y ~ g * h + poly(x, 2) + factor(k) * z', d, weights='w')"
m <- lm(y ~ g * h + poly(x, 2) + factor(k) * z, d, weights = w)
e <- emmeans(m, "g", by = "h")
grid_case(f, "means(fit, 'g', by='h')", e)
grid_case(f, "means(fit, ['k', 'h'], level=0.9)", emmeans(m, c("k", "h")), level = 0.9)
grid_case(f, "means(fit, 'g', weights='proportional')", emmeans(m, "g", weights = "proportional"))
grid_case(f, "means(fit, 'g', at={'h': ['r', 'p'], 'x': [0, 1]}, weights='proportional')",
          emmeans(m, "g", at = list(h = c("r", "p"), x = 0:1), weights = "proportional"))
grid_case(f, "means(fit, 'z', by='k', at={'z': [3, 2]})", emmeans(m, "z", by = "k", at = list(z = 3:2)))
for (how in c("tukey", "holm", "bonferroni", "fdr", "none"))
  grid_case(f, sprintf("contrasts(fit, 'g', by='h', adjust='%s')", how), pairs(e, adjust = how))
grid_case(f, "contrasts(fit, ['h', 'k'])", pairs(emmeans(m, c("h", "k"))))
grid_case(f, "contrasts(fit, 'g', by='h', method='consecutive')", contrast(e, "consec", adjust = "mvt"), tolerance = 3e-3)
grid_case(f, "contrasts(fit, 'g', by='h', method='control', adjust='sidak')", contrast(e, "trt.vs.ctrl", adjust = "sidak"))
grid_case(f, "contrasts(fit, 'g', by='h', method={'u': [1, 1, -2, 0], 'v': {'d': 2}}, adjust='holm')",
          contrast(e, list(u = c(1, 1, -2, 0), v = c(0, 0, 0, 2)), adjust = "holm"))
grid_case(f, "contrasts(fit, 'g', cov='HC3')", pairs(emmeans(m, "g", vcov. = vcovHC(m))))
grid_case(f, "means(fit, 'g', cluster='site')", emmeans(m, "g", vcov. = vcovCL(m, ~site), df = 11))
slope_case(f, "slopes(fit, ['g', 'k', 'x', 'z'])", m, variables = c("g", "k", "x", "z"))
slope_case(f, "slopes(fit, 'z', by='k', cluster='site')", m, variables = "z", by = "k", vcov = vcovCL(m, ~site))

f <- "lm('y ~ g * e + x', d)"
m <- lm(y ~ g * e + x, d)
grid_case(f, "means(fit, 'g')", emmeans(m, "g"))
grid_case(f, "contrasts(fit, 'g', by='e')", pairs(emmeans(m, "g", by = "e")))
grid_case(f, "contrasts(fit, 'g', adjust='holm')", pairs(emmeans(m, "g"), adjust = "holm"))

for (left in c("log", "log10")) {
  m <- eval(bquote(lm(.(as.name(left))(time) ~ g + ns(z, 3), d)))
  grid_case(sprintf("lm('%s(time) ~ g + ns(z, 3)', d)", left), "contrasts(fit, 'g', exponentiate=True)",
            pairs(emmeans(m, "g")), type = "response")
}

for (left in c("log(time)", "log2(time)", "log10(time)", "log1p(count)", "log(count + 1)", "sqrt(time)", "2 * sqrt(count + 0.5)")) {
  m <- eval(str2lang(sprintf("lm(%s ~ g + x, d)", left)))
  e <- emmeans(m, "g")
  if (left == "log1p(count)") e <- update(e, tran = make.tran("genlog", 1))
  grid_case(sprintf("lm('I(%s) ~ g + x', d)", left), "means(fit, 'g', type='response')", e, type = "response")
}
m <- glm(sqrt(time) ~ h + x, Gamma("log"), d, control = exact)
grid_case("glm('sqrt(time) ~ h + x', d, family='gamma', link='log')", "means(fit, 'h', type='response')", emmeans(m, "h"), type = "response")

f <- "glm('hit ~ x * h + log(z) + g + one', d, family='binomial')"
m <- glm(hit ~ x * h + log(z) + g + one, binomial, d, control = exact)
grid_case(f, "means(fit, 'g', by='one')", emmeans(m, "g", by = "one"), type = "response")
grid_case(f, "contrasts(fit, 'g', exponentiate=True)", pairs(emmeans(m, "g")), type = "response")
slope_case(f, "slopes(fit, ['g', 'h', 'one', 'x', 'z'])", m)
slope_case(f, "slopes(fit, ['g', 'x'], by='h', cov='HC0')", m, variables = c("g", "x"), by = "h", vcov = "HC0")
slope_case(f, "slopes(fit, 'x', at={'z': [1, 3]})", m, variables = "x", by = "z",
           newdata = datagrid(z = c(1, 3), grid_type = "counterfactual", model = m))

f <- "glm('cbind(wins, losses) ~ g + factor(k) + x', d, family='binomial', link='probit')"
m <- glm(cbind(wins, losses) ~ g + factor(k) + x, binomial("probit"), d, control = exact)
grid_case(f, "means(fit, 'g', weights='proportional', type='link')", emmeans(m, "g", weights = "proportional"))
slope_case(f, "slopes(fit, 'x')", m, variables = "x")

f <- "glm('count ~ g + x + offset(log(w))', d, family='quasipoisson')"
m <- glm(count ~ g + x + offset(log(w)), quasipoisson, d, control = exact)
grid_case(f, "means(fit, 'g')", emmeans(m, "g", df = m$df.residual), type = "response")
grid_case(f, "means(fit, 'g', at={'w': 1})", emmeans(m, "g", offset = 0, df = m$df.residual), type = "response")
slope_case(f, "slopes(fit, ['g', 'x'])", m, variables = c("g", "x"))

f <- "glm('time ~ h + x + I(x^2)', d, family='gamma')"
m <- glm(time ~ h + x + I(x^2), Gamma, d, control = exact)
grid_case(f, "means(fit, 'h')", emmeans(m, "h"), type = "response")
slope_case(f, "slopes(fit)", m)

f <- "gam('count ~ s(z, k=6) + s(x, by=h, k=5) + h + g', d, family='poisson', method='reml')"
m <- mgcv::gam(count ~ s(z, k = 6) + s(x, by = h, k = 5) + h + g, poisson, d, method = "REML")
grid_case(f, "means(fit, 'h')", emmeans(m, "h", df = Inf), type = "response", tolerance = 1e-3)
slope_case(f, "slopes(fit, ['g', 'x', 'z'])", m, variables = c("g", "x", "z"), tolerance = 1e-3)

f <- "gam('y ~ te(x, z) + g', d)"
m <- mgcv::gam(y ~ te(x, z) + g, data = d)
grid_case(f, "contrasts(fit, 'z', at={'z': [1.5, 2, 3]})", pairs(emmeans(m, "z", at = list(z = c(1.5, 2, 3)))), tolerance = 1e-3)
slope_case(f, "slopes(fit, ['g', 'x', 'z'])", m, tolerance = 1e-3)

f <- "glm('count ~ g * x', d, family='negative_binomial')"
m <- MASS::glm.nb(count ~ g * x, d, control = exact)
grid_case(f, "contrasts(fit, 'g', exponentiate=True)", pairs(emmeans(m, "g")), type = "response", tolerance = 1e-5)
slope_case(f, "slopes(fit)", m)

f <- "lmer('y ~ g * h + x + (1 | site)', d)"
m <- lmerTest::lmer(y ~ g * h + x + (1 | site), d)
grid_case(f, "means(fit, 'g')", emmeans(m, "g"), tolerance = 1e-4)
grid_case(f, "contrasts(fit, 'g', by='h')", pairs(emmeans(m, "g", by = "h")), tolerance = 1e-4)
slope_case(f, "slopes(fit)", m, variables = c("g", "h", "x"), re.form = NA)

f <- "glmer('cbind(wins, losses) ~ g + x + (1 | site)', d, family='binomial')"
m <- lme4::glmer(cbind(wins, losses) ~ g + x + (1 | site), d, binomial, control = lme4::glmerControl(tolPwrss = 1e-12))
grid_case(f, "means(fit, 'g')", emmeans(m, "g"), type = "response", tolerance = 1e-3)
slope_case(f, "slopes(fit)", m, variables = c("g", "x"), re.form = NA, tolerance = 1e-3)

f <- "rlm('y ~ g * h + x', d)"
m <- MASS::rlm(y ~ g * h + x, d, maxit = 200, acc = 1e-12)
grid_case(f, "contrasts(fit, 'g')", pairs(emmeans(m, "g", df = n - 13)), tolerance = 1e-4)
slope_case(f, "slopes(fit)", m)

f <- "rq('y ~ z + x + I(x^2)', d, tau=0.7)"
m <- quantreg::rq(y ~ z + x + I(x^2), 0.7, d)
grid_case(f, "means(fit, 'x', at={'x': [0, 1]})", emmeans(m, "x", at = list(x = 0:1), se = "nid"), tolerance = 1e-5)

# Absorbed factors are checked against the models with dummies.
f <- "lm('y ~ g * x | site + h', d, weights='w')"
m <- lm(y ~ g * x + site + h, d, weights = w)
grid_case(f, "means(fit, 'g')", emmeans(m, "g"))
grid_case(f, "means(fit, 'g', by='h', weights='proportional')", emmeans(m, "g", by = "h", weights = "proportional"))
grid_case(f, "contrasts(fit, 'h')", pairs(emmeans(m, "h")))
grid_case(f, "contrasts(fit, 'site', method='consecutive')", contrast(emmeans(m, "site"), "consec", adjust = "mvt"), tolerance = 3e-3)
slope_case(f, "slopes(fit, by='h')", m, variables = c("g", "x"), by = "h")
slope_case(f, "slopes(fit, cluster='site')", fixest::feols(y ~ g * x | site + h, d, weights = ~w, cluster = ~site), variables = c("g", "x"))

f <- "glm('count ~ g + x + offset(log(w)) | site', d, family='poisson')"
m <- glm(count ~ g + x + offset(log(w)) + site, poisson, d, control = exact)
grid_case(f, "means(fit, 'g')", emmeans(m, "g"), type = "response")
slope_case(f, "slopes(fit)", m, variables = c("g", "x"))

tukey <- expand.grid(q = c(0.5, 3, 4.5, 7), k = c(3, 10, 50), df = c(10, 12.5, 200, Inf))
tukey$p <- ptukey(tukey$q, tukey$k, tukey$df, lower.tail = FALSE)
tukey$critical <- qtukey(0.95, tukey$k, tukey$df)

# The multivariate t, for contrasts of five unequal groups. The last two sets have singular correlations.
variances <- diag(1 / c(3, 20, 5, 8, 40))
sets <- list(cbind(-1, diag(4)), diff(diag(5)), diag(5) - 1 / 5, t(combn(5, 2, \(pair) (1:5 == pair[1]) - (1:5 == pair[2]))))
mvt <- lapply(sets, \(weights) {
  r <- cov2cor(weights %*% variances %*% t(weights))
  q <- c(1, 2, 3, 2.5); df <- c(4, 30, 9, 200)
  inside <- \(q, df) mvtnorm::pmvt(rep(-q, nrow(r)), rep(q, nrow(r)), df = df, corr = r, maxpts = 2e6, abseps = 1e-5)
  list(correlation = r, q = q, df = df, p = 1 - mapply(inside, q, df))
})

write_json(list(data = as.list(data), cases = cases, mvt = mvt, tukey = as.list(tukey)), "marginal.json", digits = I(10), auto_unbox = TRUE, na = "string")
