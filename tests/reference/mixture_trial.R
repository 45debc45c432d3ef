# Writes mixture_trial.json: glmmTMB's fits to 300 seeded responses with extra zeros, a hurdle or a modelled
# dispersion. The samples are small, and many lack the part that is fitted, so that many fits are at a limit.
# Run from this folder: Rscript mixture_trial.R
suppressMessages(library(glmmTMB))
set.seed(1)

design <- function(n, groups) data.frame(
  g = c(seq_len(groups), sample(groups, n - groups, TRUE, 0.2 + rexp(groups))),
  f = letters[c(1:3, 1:3, sample(3, n - 6, TRUE, 3:1))], x = round(rnorm(n), 2), z = round(rexp(n), 2))
designs <- Map(design, c(25, 40, 60, 90, 140, 250), c(5, 5, 12, 9, 20, 10))
kinds <- list(
  list("poisson", "zero", poisson), list("negative_binomial", "zero", nbinom2),
  list("poisson", "hurdle", truncated_poisson), list("negative_binomial", "hurdle", truncated_nbinom2),
  list("negative_binomial", "dispersion", nbinom2), list("negative_binomial", "zero", nbinom2),
  list("poisson", "zero", poisson), list("beta", "dispersion", beta_family),
  list("negative_binomial", "zero", nbinom2), list("gaussian", "dispersion", gaussian))

one <- function(which, kind, random) {
  d <- designs[[which]]
  n <- nrow(d)
  eta <- sample(c(-0.5, 0.5, 2), 1) + sample(c(0, 0.4, 1), 1) * d$x - 0.3 * (d$f == "b") +
    rnorm(max(d$g), 0, sample(c(0, 0.6), 1))[d$g]
  size <- sample(c(0.6, 3, 30), 1) * exp(sample(c(0, 0.5), 1) * d$x)
  d$y <- switch(kind[[1]], poisson = rpois(n, exp(eta)), negative_binomial = rnbinom(n, size, mu = exp(eta)),
                beta = (1 + round(998 * rbeta(n, 4 * size * plogis(eta), 4 * size * plogis(-eta)))) / 1000,
                gaussian = round(eta + rnorm(n) / sqrt(size), 2))
  if (kind[[2]] != "dispersion")
    d$y <- d$y * (runif(n) > plogis(sample(c(-9, -2, -1, 0.5), 1) + sample(c(0, 1, -1), 1) * d$x))
  text <- paste(sample(c("y ~ x", "y ~ x + f", "y ~ x + z"), 1), if (random) "+ (1 | g)")
  part <- sample(c("~ 1", "~ x", "~ x", "~ f", "~ x + z"), 1)
  zeros <- kind[[2]] != "dispersion"
  fit <- glmmTMB(as.formula(text), d, kind[[3]], ziformula = as.formula(if (zeros) part else "~ 0"),
                 dispformula = as.formula(if (zeros) "~ 1" else part), se = FALSE)
  # logLik is NA where the Hessian is not positive, as at many limits, so this is the value reached.
  list(design = which - 1, formula = text, family = kind[[1]], argument = kind[[2]], part = part, y = d$y,
       log_likelihood = -fit$fit$objective)
}

fits <- list()
while (length(fits) < 300) {
  count <- length(fits)
  fit <- try(suppressWarnings(one(sample(6, 1), kinds[[count %% 10 + 1]], count %% 3 == 2)), silent = TRUE)
  if (!inherits(fit, "try-error")) fits[[count + 1]] <- fit
}
jsonlite::write_json(list(designs = designs, fits = fits), "mixture_trial.json", dataframe = "columns",
                     auto_unbox = TRUE, digits = 7)
