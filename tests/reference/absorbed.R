# Reference values for absorbed factors and multi-way clusters. Run from this folder: Rscript absorbed.R
suppressMessages({ library(jsonlite); library(fixest); library(sandwich) })
setFixest_notes(FALSE)
set.seed(4)
n <- 160
d <- data.frame(firm = sample(30, n, TRUE, prob = (1:30)^1.5), year = sample(2001:2008, n, TRUE),
                city = sample(letters[1:9], n, TRUE), x = round(rnorm(n), 3), z = round(runif(n, 1, 3), 3),
                g = sample(c("a", "b", "c"), n, TRUE), w = sample(1:4, n, TRUE))
d$industry <- d$firm %/% 3
effect <- rnorm(30)[d$firm] + rnorm(8, sd = 0.3)[d$year - 2000]
d$y <- round(d$x + effect + rnorm(n) * d$z, 3)
d$count <- rnbinom(n, size = 3, mu = d$z * exp(0.4 * d$x + effect - 0.5))
d$b <- rbinom(n, 1, plogis(d$x + effect))
d$time <- round(rgamma(n, 6, 6 / exp(1 + 0.2 * d$x + effect / 4)), 3)
d$x[c(5, 60)] <- NA

tests <- function(m, ways) {
  table <- suppressWarnings(suppressMessages(coeftable(m, cluster = ways)))
  plain <- eigen(vcov(m, cluster = ways, vcov_fix = FALSE))$values
  list(ways = I(ways), std_error = I(unname(table[, 2])), p_value = I(unname(table[, 4])), fixed = min(plain) < 0)
}
case <- function(terms, factors, family = NULL, link = NULL, weights = NULL) {
  text <- paste(terms, "|", paste(factors, collapse = " + "))
  w <- if (is.null(weights)) rep(1, n) else d[[weights]]
  chosen <- if (!is.null(family)) do.call(if (family == "gamma") "Gamma" else family, as.list(link))
  m <- if (is.null(family)) feols(as.formula(text), d, weights = w, fixef.tol = 1e-10) else
    feglm(as.formula(text), d, chosen, weights = w, fixef.tol = 1e-10, glm.tol = 1e-12, glm.iter = 200)
  used <- cbind(d, prior = w)[obs(m), ]
  dummies <- as.formula(paste(terms, "+", paste0("factor(", factors, ")", collapse = " + ")))
  full <- if (is.null(family)) lm(dummies, used, weights = prior) else
    glm(dummies, chosen, used, weights = prior, control = list(epsilon = 1e-14, maxit = 200))
  own <- names(coef(m))
  list(formula = text, family = family, link = link, weights = weights, rows = obs(m) - 1, names = I(own),
       coef = I(unname(coef(full)[own])), std_error = I(unname(sqrt(diag(vcov(full)))[own])), edf = full$rank,
       deviance = deviance(full), aic = AIC(full), hat = unname(hatvalues(full)),
       clustered = suppressWarnings(lapply(list("firm", "city", "industry", c("firm", "year"), c("firm", "city", "year")), tests, m = m)))
}
absorbed <- list(
  case("y ~ x + z", "firm"),
  case("y ~ x + g", c("year", "firm"), weights = "w"),
  case("y ~ x + offset(z)", c("firm", "year", "city")),
  case("count ~ x + offset(log(z))", c("firm", "year"), "poisson"),
  case("b ~ x + z", "firm", "binomial"),
  case("b ~ x", c("firm", "year"), "binomial", "probit"),
  case("time ~ x + z", c("firm", "year"), "gamma", "log", "w")
)

ordinary <- function(text, ways, family = NULL, type = NULL) {
  used <- na.omit(d)
  m <- if (is.null(family)) lm(as.formula(text), used) else glm(as.formula(text), family, used, epsilon = 1e-14)
  plain <- vcovCL(m, cluster = used[ways], type = type)
  list(formula = text, ways = ways, family = family, cov = type, fixed = min(eigen(plain)$values) < 0,
       vcov = unname(vcovCL(m, cluster = used[ways], type = type, fix = TRUE)))
}
multiway <- list(
  ordinary("y ~ x", c("firm", "year")),
  ordinary("y ~ x + z", c("firm", "city"), type = "HC0"),
  ordinary("y ~ x", c("firm", "year", "city")),
  ordinary("y ~ x + factor(year)", c("firm", "year")),
  ordinary("count ~ x", c("firm", "year"), "poisson")
)
write_json(list(data = as.list(d), absorbed = absorbed, multiway = multiway), "absorbed.json",
           digits = I(11), auto_unbox = TRUE, null = "null", na = "null")
