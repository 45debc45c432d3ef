# Writes joint.json: glmmTMB's and mgcv's fits of each family with further parameters, and of each part.
# Run from this folder: Rscript joint.R
suppressMessages({ library(glmmTMB); library(mgcv) })
set.seed(1)

n <- 240
d <- data.frame(x = round(runif(n), 3), z = round(rnorm(n), 2), g = sample(16, n, TRUE), w = sample(3, n, TRUE))
eta <- sin(4 * d$x) + 0.3 * d$z + rnorm(16, 0, 0.5)[d$g]
kept <- runif(n) > plogis(d$z - 1)
d <- cbind(d, signif(digits = 4, data.frame(
  count = rnbinom(n, 3, mu = exp(1.3 + eta)) * kept, share = rbeta(n, 12 * plogis(eta), 12 * plogis(-eta)),
  amount = rgamma(n, 3 * exp(d$x), 3 * exp(d$x - eta)), heavy = eta + 0.5 * rt(n, 5),
  level = eta + rnorm(n) * exp(cos(4 * d$x) / 2), claims = rgamma(n, 2 * rpois(n, exp(eta / 2)), 2 * exp(-eta / 2)))))
d$cover <- d$share * kept
d$spend <- d$amount * kept

# nlminb stops some 1e-4 short of the maximum, so Newton's steps finish the search.
by_tmb <- function(text, ours, theirs, ...) {
  options <- list(...)
  part <- function(own, otherwise) as.formula(if (is.null(own)) otherwise else own)
  fit <- glmmTMB(as.formula(text), d, theirs, ziformula = part(c(options$zero, options$hurdle), "~ 0"),
                 dispformula = part(options$dispersion, "~ 1"), weights = if (!is.null(options$weights)) d$w)
  for (step in 1:2) {
    at <- fit$fit$par
    fit$fit$par <- at - solve(optimHess(at, fit$obj$fn, fit$obj$gr), c(fit$obj$gr(at)))
  }
  at <- fit$fit$par
  errors <- sqrt(diag(solve(optimHess(at, fit$obj$fn, fit$obj$gr, control = list(ndeps = 1e-4 + 0 * at)))))
  shown <- unlist(lapply(c("beta", "betazi", if (!is.null(options$dispersion)) "betadisp"),
                         function(name) which(names(at) == name)))
  list(formula = text, options = c(list(family = ours), options), coef = unname(at[shown]),
       se = unname(errors[shown]), log_likelihood = -c(fit$obj$fn(at)),
       fitted = head(fitted(fit), 8))
}

tmb <- list()
for (random in c("", " + (1 | g)")) {
  of <- function(y) paste0(y, " ~ x + z", random)
  tmb <- c(tmb, list(
    by_tmb(of("count"), "poisson", poisson, zero = "~ z"),
    by_tmb(of("count"), "poisson", truncated_poisson, hurdle = "~ z + offset(x)"),
    by_tmb(of("count"), "negative_binomial", nbinom2, zero = "~ z", weights = "w"),
    by_tmb(of("count"), "negative_binomial", nbinom2, zero = "~ z", dispersion = "~ x"),
    by_tmb(of("count"), "negative_binomial", truncated_nbinom2, hurdle = "~ z"),
    by_tmb(of("share"), "beta", beta_family),
    by_tmb(of("share"), "beta", beta_family("probit"), link = "probit", dispersion = "~ x"),
    by_tmb(of("cover"), "beta", beta_family, hurdle = "~ z"),
    by_tmb(of("amount"), "gamma", Gamma("log"), link = "log", dispersion = "~ x"),
    by_tmb(of("spend"), "gamma", ziGamma("log"), link = "log", zero = "~ z"),
    by_tmb(of("level"), "gaussian", gaussian, dispersion = "~ x"),
    by_tmb(of("heavy"), "student_t", t_family),
    by_tmb(of("claims"), "tweedie", tweedie),
    by_tmb(of("claims"), "tweedie", tweedie, dispersion = "~ x")))
}
tmb <- c(tmb, list(by_tmb("amount ~ x + z + (1 | g)", "gamma", Gamma("log")),
                   by_tmb("count ~ x + z + (x | g)", "poisson", poisson, zero = "~ z")))

by_mgcv <- function(text, ours, theirs, method = "REML", formula = as.formula(text), ...) {
  fit <- gam(formula, theirs, transform(d, g = factor(g)), method = method,
             control = list(epsilon = 1e-10, newton = list(conv.tol = 1e-9)))
  own <- predict(fit, se.fit = TRUE)
  list(formula = text, options = list(family = ours, method = tolower(method), ...), edf = sum(fit$edf),
       link = as.matrix(own$fit)[1:8, 1], se = as.matrix(own$se.fit)[1:8, 1])
}
smooth <- list(
  by_mgcv("share ~ s(x) + z", "beta", betar()), by_mgcv("share ~ s(x) + z", "beta", betar(), "ML"),
  by_mgcv("heavy ~ s(x) + z", "student_t", scat()), by_mgcv("claims ~ s(x) + z", "tweedie", tw()),
  by_mgcv("share ~ s(x) + z + (1 | g)", "beta", betar(), formula = share ~ s(x) + z + s(g, bs = "re")),
  by_mgcv("level ~ s(x) + z", "gaussian", gaulss(b = 0), formula = list(level ~ s(x) + z, ~ s(x)),
          dispersion = "~ s(x)"),
  by_mgcv("amount ~ s(x) + z", "gamma", gammals(list("identity", "identity")),
          formula = list(amount ~ s(x) + z, ~ x), link = "log", dispersion = "~ x"))

jsonlite::write_json(list(data = d, glmmTMB = tmb, mgcv = smooth), "joint.json", dataframe = "columns",
                     auto_unbox = TRUE, digits = I(10))
