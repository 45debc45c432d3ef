# Negative binomial fits with two sparse absorbed factors. Run from this folder: Rscript absorbed_sparse.R
suppressMessages({ library(jsonlite); library(fixest) })
setFixest_notes(FALSE)
cases <- lapply(1:3, function(seed) {
  set.seed(seed)
  d <- data.frame(worker = rep(1:100, each = 3), x = round(rnorm(300), 2))
  d$firm <- (d$worker - 1) %/% 4 * 3 + sample(3, 300, TRUE)
  d$y <- rnbinom(300, size = 1, mu = exp(2.5 + 0.5 * d$x + rnorm(100)[d$worker]))
  m <- fenegbin(y ~ x | worker + firm, d, nthreads = 1)
  list(data = as.list(d), slope = coef(m)[["x"]], theta = unname(m$theta), nobs = nobs(m))
})
write_json(cases, "absorbed_sparse.json", digits = I(9), auto_unbox = TRUE)
