# Survival models by R's survival and mgcv: on seeded small data with heavy ties, and on real data.
library(survival)
set.seed(1)
TIMES <- c(2, 5, 7)

drawn <- function(i) {
  n <- sample(25:60, 1)
  d <- data.frame(x = round(rnorm(n), 1), g = sample(rep(1:3, length.out = n)), s = sample(rep(1:2, length.out = n)))
  d$start <- sample(0:3, n, TRUE, c(5, 1, 1, 1)) * (i %% 2)
  d$stop <- d$start + ceiling(rexp(n, exp(0.5 * d$x) / sample(c(3, 6, 30), 1)))
  d$status <- rbinom(n, 1, 0.8)
  d$cause <- d$status * sample(2, n, TRUE)
  d$w <- list(rep(1, n), sample(3, n, TRUE) + 0, round(runif(n, 0.3, 2), 1))[[1 + i %% 3]]
  d$id <- seq_len(n)
  d
}
response <- function(i, status = "status") sprintf("Surv(%sstop, %s)", if (i %% 2) "start, " else "", status)

cox <- function(i, d) {
  text <- paste(response(i), "~ x + factor(g)", if (i %% 5 < 2) "+ strata(s)", if (i %% 7 == 0) "+ offset(s / 4)")
  ties <- if (i %% 4 < 3) "efron" else "breslow"
  m <- coxph(as.formula(text), d, weights = w, ties = ties, id = id, robust = i %% 3 == 2, eps = 1e-11, model = TRUE)
  plain <- update(m, robust = FALSE)
  curve <- summary(survfit(plain, d[1, ], se.fit = TRUE), times = TIMES, extend = TRUE)
  list(formula = text, ties = ties, coef = coef(m), error = sqrt(diag(vcov(m))), log_likelihood = m$loglik[2],
       score = m$score, martingale = residuals(m)[1:4], deviance = residuals(m, "deviance")[1:4],
       dfbeta = residuals(m, "dfbeta")[1:2, ], schoenfeld = colSums(abs(residuals(m, "schoenfeld", weighted = FALSE))),
       concordance = m$concordance[c("concordance", "std")], zph = cox.zph(plain)$table[, 1],
       curve = cbind(curve$surv, curve$std.err))
}
curves <- function(i, d) {
  text <- paste(response(i), "~ s")
  m <- if (i %% 3 == 2) survfit(as.formula(text), d, weights = w, id = id, robust = TRUE) else survfit(as.formula(text), d, weights = w)
  at <- summary(m, times = TIMES, extend = TRUE)
  copies <- d[rep(d$id, if (i %% 3 == 1) d$w else rep(1, nrow(d))), ]
  copies <- transform(copies, id = seq_along(id), w = if (i %% 3 == 1) 1 else w)
  risks <- survfit(as.formula(paste(response(i, "factor(cause)"), "~ s")), copies, weights = w, id = id)
  risks <- summary(risks, times = TIMES, extend = TRUE)
  list(formula = text, survival = cbind(at$surv, at$std.err, at$lower, at$upper), at_risk = at$n.risk,
       quantiles = sapply(quantile(m, c(0.25, 0.5)), function(each) c(t(each))),
       mean = summary(m, rmean = 6)$table[, c("rmean", "se(rmean)")],
       incidence = cbind(c(t(risks$pstate[, -1])), c(t(risks$std.err[, -1]))),
       logrank = if (i %% 6 %in% c(0, 4)) survdiff(Surv(stop, status) ~ g + strata(s), copies)$chisq)
}
parametric <- function(i, d) {
  distribution <- c("weibull", "exponential", "lognormal", "loglogistic", "gaussian")[1 + i %% 5]
  left <- list("Surv(stop, status)", 'Surv(stop, status, type = "left")',
               'Surv(ifelse(cause == 2 & g == 1, NA, stop), ifelse(cause == 0, NA, stop + (cause - 1) * s), type = "interval2")')
  text <- paste(left[[1 + i %/% 5 %% 3]], "~ x + factor(g)")
  m <- survreg(as.formula(text), d, weights = w, dist = distribution, rel.tolerance = 1e-13, maxiter = 100)
  q <- predict(m, d[1:2, ], type = "quantile", p = 0.3, se.fit = TRUE)
  list(formula = text, distribution = distribution, coef = coef(m), error = sqrt(diag(vcov(m)))[1:4], scale = m$scale,
       log_likelihood = m$loglik, quantile = cbind(q$fit, q$se.fit), deviance = residuals(m, "deviance")[1:4],
       robust = sqrt(colSums(residuals(m, "dfbeta", weighted = TRUE)^2))[1:4])
}
matched <- function(i, d) {
  m <- clogit(I(cause == 1) ~ x + s + strata(g), d, eps = 1e-11)
  list(coef = coef(m), error = sqrt(diag(vcov(m))), log_likelihood = m$loglik[2])
}
trial <- lapply(1:240, function(i) {
  d <- drawn(i)
  quiet <- function(model) tryCatch(model(i, d), warning = function(w) NULL)  # such as an infinite coefficient
  list(data = d[-9], cox = quiet(cox), curves = quiet(curves), parametric = quiet(parametric), matched = quiet(matched))
})

d <- na.omit(read.csv("../../datasets/lung.csv"))
m <- coxph(Surv(time, status) ~ age + sex + factor(pmin(ph.ecog, 2)) + ph.karno, d)
additive <- function(text, f) {
  m <- mgcv::gam(f, mgcv::cox.ph(), d, weights = status, method = "REML")
  list(formula = text, coef = coef(m)["sexmale"], error = sqrt(vcov(m)["sexmale", "sexmale"]), edf = sum(m$edf),
       tests = summary(m)$s.table[1, ], sd = tail(c(NA, m$sp), 1)^-0.5, link = predict(m) - mean(predict(m)))
}
d$centre <- factor(d$ph.ecog)  # the institutions have no variance
jsonlite::write_json(list(
  trial = trial,
  lung = list(printed = capture.output(summary(m)), anova = anova(m)$Chisq[-1], drop1 = drop1(m)$AIC, bic = BIC(m),
              link = predict(m, reference = "sample")[1:5], link_error = predict(m, reference = "sample", se.fit = TRUE)$se.fit[1:5],
              scaled = cox.zph(m, terms = FALSE)$y[1:3, ], median = unlist(quantile(survfit(m, d[1, ]), 0.5)),
              clustered = sqrt(diag(vcov(update(m, cluster = inst)))),
              weibull_anova = anova(survreg(formula(m), d))$Deviance[-1], weibull_drop1 = drop1(survreg(formula(m), d))$AIC),
  additive = list(additive("s(ph.karno, k=5) + sex", time ~ s(ph.karno, k = 5) + sex),
                  additive("s(wt.loss, k=6) + sex + (1 | ph.ecog)", time ~ s(wt.loss, k = 6) + sex + s(centre, bs = "re")))
), "survival.json", digits = I(9), auto_unbox = TRUE, dataframe = "columns", null = "null", na = "null")
