# Tables of tests, stepwise selection and specification tests, from stats, car and lmtest.
suppressMessages({library(car); library(lmtest); library(sandwich); library(jsonlite)})
set.seed(4)

n <- 90
d <- data.frame(x = rnorm(n), z = runif(n, 1, 4), u = rnorm(n), v = rnorm(n), w = runif(n, 0.3, 3), o = runif(n),
                g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("p", "q", "r"), n, TRUE),
                k = sample(c("no", "yes"), n, TRUE), site = sample(15, n, TRUE))
d$h[d$g == "c" & d$h == "r"] <- "p"  # an empty cell, so that g:h is partly aliased
d[1:6] <- round(d[1:6] * 64) / 64
d$s <- d$x + d$u
eta <- with(d, 0.6 * x + 0.25 * z + 0.5 * (g == "b") + 0.5 * x * (k == "yes") + 0.12 * v)
d$y <- round(1 + eta + rnorm(n, sd = 0.7), 3)
d$hit <- rbinom(n, 1, plogis(eta - 0.8))
d$count <- rpois(n, exp(eta / 2 + d$o))
d$time <- round(rgamma(n, 6, 6 / exp(eta / 2)), 3)
d$wins <- rbinom(n, 9, plogis(eta - 1)); d$losses <- 9 - d$wins

model <- function(formula, weights = NULL, family = NULL, link = NULL) {
  list(formula = formula, weights = weights, family = family, link = link)
}
fit <- function(m, formula = m$formula) {
  call <- list(as.formula(formula, globalenv()), data = quote(d))
  if (!is.null(m$weights)) call$weights <- as.name(m$weights)
  if (is.null(m$family)) return(do.call("lm", call))
  family <- do.call(sub("gamma", "Gamma", m$family), as.list(m$link))
  do.call("glm", c(call, list(family = family, control = list(epsilon = 1e-10, maxit = 100))))
}
printed <- function(table) sub(" +$", "", gsub("[\u2018\u2019]", "'", capture.output(print(table))))
stored <- function(table, text = FALSE) {
  c(list(rows = I(rownames(table)), columns = lapply(table, I)), if (text) list(text = printed(table)))
}
fixed <- function(m) !is.null(m$family) && m$family %in% c("binomial", "poisson")

models <- list(
  model("y ~ x + z + g"), model("y ~ x * k + g * z", "w"), model("y ~ g * h + x"), model("y ~ x + u + s + z", "w"),
  model("y ~ 0 + g + k + x"), model("y ~ 0 + x + z", "w"), model("y ~ poly(z, 3) + g + offset(o)", "w"),
  model("y ~ g + g:k + x:g"), model("y ~ x * z * k"), model("y ~ x"),
  model("hit ~ x + z + g", family = "binomial"), model("hit ~ x * k + u + s", family = "binomial", link = "probit"),
  model("cbind(wins, losses) ~ x * k + g", family = "binomial"),
  model("count ~ x + g * k + offset(o)", family = "poisson"), model("count ~ 0 + g + x", "w", "poisson"),
  model("time ~ x + z + g", "w", "gamma", "log"), model("time ~ z + k", family = "gamma"),
  model("y ~ x * k + z", "w", "gaussian"))
tables <- lapply(models, function(m) {
  f <- fit(m)
  aliased <- anyNA(coef(f))
  out <- list(model = m, anova = stored(anova(f), TRUE), type2 = stored(suppressMessages(Anova(f))),
              drop1 = stored(drop1(f, test = if (fixed(m)) "Chisq" else "F"), TRUE))
  if (!is.null(m$family) && !fixed(m)) {
    out$other <- list(anova = stored(anova(f, test = "Chisq")), type2 = stored(Anova(f, test.statistic = "F")),
                      drop1 = stored(drop1(f, test = "Chisq")))
  }
  if (!aliased && length(labels(terms(f))) > 1)
    out$vif <- as.matrix(suppressWarnings(suppressMessages(vif(f))))[, 1]
  out
})

nest <- function(m, ...) {
  list(model = m, formulas = c(...), table = stored(do.call(anova, lapply(c(...), fit, m = m)), TRUE))
}
nested <- list(
  nest(model(""), "y ~ 1", "y ~ x", "y ~ x * g"), nest(model("", "w"), "y ~ x * g", "y ~ x + g", "y ~ 0"),
  nest(model(""), "y ~ z", "y ~ poly(z, 3)"), nest(model(""), "y ~ s", "y ~ x + u"),
  nest(model(""), "y ~ x + offset(o)", "y ~ x + o"), nest(model(""), "y ~ g", "y ~ 0 + g"),
  nest(model(""), "y ~ x", "y ~ x + z + g", "y ~ z"),
  nest(model("", family = "binomial"), "hit ~ z", "hit ~ poly(z, 2) + x", "hit ~ poly(z, 2) + x + g"),
  nest(model("", family = "poisson"), "count ~ x + o", "count ~ offset(o)"),
  nest(model("", "w", "gamma", "log"), "time ~ 1", "time ~ x", "time ~ x + g"))

search <- function(m, upper = NULL, lower = NULL, direction = NULL, criterion = "aic") {
  call <- list(fit(m), trace = 0, k = if (criterion == "aic") 2 else log(n))
  call$scope <- if (!is.null(c(upper, lower))) lapply(c(upper = upper, lower = lower), as.formula)
  call$direction <- direction
  chosen <- do.call(step, call)
  list(model = m, upper = upper, lower = lower, direction = direction, criterion = criterion,
       terms = I(labels(terms(chosen))), deviance = deviance(chosen), path = lapply(chosen$anova, function(x) I(as.vector(x))))
}
searches <- list(
  search(model("y ~ x + z + u + v + g + h + k")), search(model("y ~ (x + z + g + k)^2", "w"), criterion = "bic"),
  search(model("y ~ x + u + s + g * h")), search(model("y ~ 0 + h + g + x")), search(model("u ~ 0 + o")),
  search(model("u ~ o + h")), search(model("y ~ h + h:x + h:k + offset(o)")),
  search(model("y ~ 1"), "~ (x + z + g + k + v)^2"), search(model("y ~ 0"), "~ x + g + h + k + z"),
  search(model("y ~ u + h", "w"), "~ . + x * k + poly(z, 2) + I(2 * u)", direction = "forward"),
  search(model("y ~ u + h + o"), "~ . + x * k + z", "~ h"), search(model("y ~ u + h + x"), lower = "~ u"),
  search(model("y ~ z"), "~ z + x:k + g:h"), search(model("y ~ x + u + h"), direction = "both"),
  search(model("hit ~ x * k + z + u + h", family = "binomial")),
  search(model("count ~ offset(o)", family = "poisson"), "~ x * k + z + g + u", criterion = "bic"),
  search(model("time ~ u + h", "w", "gamma", "log"), "~ . + x * k + z"),
  search(model("y ~ x + z + u + h", "w", "gaussian")))

hypothesis <- function(m, text, cov = NULL, cluster = NULL) {
  f <- fit(m)
  v <- if (!is.null(cov)) vcovHC(f, cov) else if (!is.null(cluster)) vcovCL(f, d[[cluster]])
  if (!is.null(cluster)) f$df.residual <- length(unique(d[[cluster]])) - 1
  list(model = m, text = I(text), cov = cov, cluster = cluster,
       table = stored(linearHypothesis(f, text, vcov. = v, singular.ok = TRUE)))
}
hypotheses <- list(
  hypothesis(model("y ~ x * k + g"), "gb = gc"), hypothesis(model("y ~ x * k + g", "w"), c("x + x:kyes = 1", "gc")),
  hypothesis(model("y ~ poly(z, 2) + x"), "2*(Intercept) - 0.5 poly(z, 2)1 = 3 + x"),
  hypothesis(model("y ~ x + u + s + z"), "z = 0.2"), hypothesis(model("y ~ x + g", "w"), c("gb", "gc"), "HC3"),
  hypothesis(model("y ~ x + g"), c("gb", "x = 1"), cluster = "site"),
  hypothesis(model("hit ~ x + g", family = "binomial"), c("gb", "gc")),
  hypothesis(model("time ~ x + g", family = "gamma", link = "log"), "gb = x", "HC0"))

# lmtest reads weights as counts or ignores them, so a weighted model is tested in its unweighted form.
specification <- function(m, rows = n, copies = 1) {
  part <- d[rep(seq_len(rows), copies), ]
  frame <- model.frame(as.formula(m$formula), part)
  x <- model.matrix(attr(frame, "terms"), frame)
  root <- if (is.null(m$weights)) rep(1, nrow(part)) else sqrt(part[[m$weights]])
  y <- model.response(frame) - if (is.null(model.offset(frame))) 0 else model.offset(frame)
  x <- x[, !is.na(lm.fit(x, y)$coefficients), drop = FALSE]
  plain <- lm(I(root * y) ~ 0 + I(root * x))
  e <- unname(resid(plain)); centred <- e - mean(e); fitted <- fitted(plain) / root
  bp <- bptest(e ~ 0 + weighted, ~ slopes, data = list(e = e, weighted = root * x, slopes = x[, colnames(x) != "(Intercept)"]))
  dw <- dwtest(plain, iterations = 100)
  reset <- if (is.null(m$weights)) resettest(plain) else {
    table <- anova(plain, update(plain, . ~ . + I(root * fitted^2) + I(root * fitted^3)))
    list(statistic = table$F[2], p.value = table$`Pr(>F)`[2])
  }
  jb <- length(e) * (mean(centred^3)^2 / mean(centred^2)^3 / 6 + (mean(centred^4) / mean(centred^2)^2 - 3)^2 / 24)
  list(model = m, rows = rows, copies = copies, statistic = unname(c(bp$statistic, dw$statistic, reset$statistic, jb)),
       p_value = unname(c(bp$p.value, dw$p.value, reset$p.value, pchisq(jb, 2, lower.tail = FALSE))))
}
specifications <- list(
  specification(model("y ~ x + z + g")), specification(model("y ~ x + z", "w")), specification(model("y ~ x"), 8),
  specification(model("y ~ x + u + s + offset(o)"), copies = 2), specification(model("y ~ 0 + x + z"), 40))

additive <- anova(mgcv::gam(y ~ g + x + s(z, bs = "cr"), data = d))

out <- list(data = d, tables = tables, nested = nested, searches = searches, hypotheses = hypotheses,
            specifications = specifications,
            additive = rbind(additive$pTerms.table, additive$s.table[, -1]))
writeLines(toJSON(out, dataframe = "columns", auto_unbox = TRUE, digits = I(12), na = "null", null = "null"), "workflow.json")
