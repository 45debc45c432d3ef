# mgcv's criterion on many small, awkward samples. Run from this folder:
#   Rscript gam_trial.R [count seed file]
# The samples are not stored: benchmarks/gam_trial.py draws the same ones from the same generator.
suppressMessages(library(mgcv))
given <- if (length(commandArgs(TRUE))) commandArgs(TRUE) else c(600, 2027, "gam_trial.json")
state <- seed <- as.numeric(given[2])
uniform <- function(n) vapply(seq_len(n), function(i) (state <<- (48271 * state) %% 2147483647) / 2147483647, 0)
designs <- data.frame(
  formula = c("y ~ s(x)", "y ~ s(skewed)", "y ~ g + s(x, by = g)", "y ~ h + s(skewed, by = h, k = 6)",
              "y ~ h + s(x, by = h)", "y ~ g + s(x, by = g, k = 5) + s(z)", "y ~ s(skewed) + s(z)",
              "y ~ s(z, k = 5) + s(x, by = skewed, k = 6)", "y ~ g + s(x, by = g)", "y ~ s(x) + s(z, k = 5)"),
  fewest = c(10, 10, 24, 24, 35, 25, 22, 15, 20, 14), most = c(10, 10, 60, 60, 120, 80, 60, 40, 50, 40),
  weights = c("equal", "equal", "lognormal", "lognormal", "counts", "counts", "equal", "lognormal", "large", "small"))

# The GCV that mgcv reports is rounding error, often 0, when it interpolates. At a huge penalty it can be that of a
# model with fewer columns. This is GCV by its definition, at mgcv's penalties.
exact_gcv <- function(fit, d) {
  x <- model.matrix(fit) * sqrt(d$w)
  roots <- Map(function(smooth, sp) {
    parts <- eigen(smooth$S[[1]], symmetric = TRUE)
    kept <- seq_len(smooth$rank)
    root <- matrix(0, smooth$rank, ncol(x))
    root[, smooth$first.para:smooth$last.para] <- sqrt(sp * parts$values[kept]) * t(parts$vectors[, kept])
    root
  }, fit$smooth, fit$sp)
  q <- qr.Q(qr(rbind(x, do.call(rbind, roots)), LAPACK = TRUE), complete = TRUE)
  rest <- q[seq_len(nrow(x)), -seq_len(ncol(x))]  # I minus the hat matrix is rest %*% t(rest)
  nrow(x) * sum((rest %*% crossprod(rest, d$y * sqrt(d$w)))^2) / sum(rest^2)^2
}

one <- function(i) {
  design <- designs[i %% nrow(designs) + 1, ]
  n <- design$fewest + floor(uniform(1) * (design$most - design$fewest + 1))
  d <- data.frame(x = uniform(n), z = uniform(n), g = factor(1:n %% 2), h = factor(1:n %% 3))
  d$skewed <- exp(qnorm(d$x))
  u <- uniform(n)
  d$w <- switch(design$weights, equal = 1, lognormal = exp(qnorm(u)), counts = ceiling(5 * u),
                large = 1e4^u, small = u / n)
  d$y <- 2 * uniform(1) * sin(6 * d$x + 1:n %% 2) + d$z^2 + qnorm(uniform(n)) / 2
  f <- as.formula(gsub("\\bs\\(([^)]*)\\)", "s(\\1, bs = 'cr')", design$formula))
  fits <- lapply(c("GCV.Cp", "REML"), function(method) suppressWarnings(gam(f, data = d, weights = w, method = method)))
  c(gcv = exact_gcv(fits[[1]], d), reported_gcv = unname(fits[[1]]$gcv.ubre), gcv_edf = round(sum(fits[[1]]$edf), 2),
    reml = unname(fits[[2]]$gcv.ubre))
}
scores <- as.data.frame(t(vapply(seq_len(as.integer(given[1])) - 1, one, numeric(4))))
jsonlite::write_json(list(seed = jsonlite::unbox(given[2]), designs = designs, scores = scores), given[3],
                     digits = I(6), dataframe = "columns")
