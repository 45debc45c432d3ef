# Run from this folder: Rscript locpoly.R
# KernSmooth bins its data, so the exact values come from one weighted lm per point.
kernels <- list(
  gaussian = dnorm, epanechnikov = function(u) pmax(1 - u^2, 0), tricube = function(u) pmax(1 - u^3, 0)^3,
  biweight = function(u) pmax(1 - u^2, 0)^2, triangular = function(u) pmax(1 - u, 0), uniform = function(u) u <= 1
)

case <- function(data, formula, bandwidth, degree, kernel) {
  frame <- model.frame(as.formula(formula), read.csv(sprintf("../../datasets/%s.csv", data)))
  x <- as.matrix(frame[-1])
  rows <- round(seq(1, nrow(x), length.out = 10))
  local <- sapply(rows, function(i) {
    gap <- sweep(x, 2, x[i, ])
    w <- 1 * kernels[[kernel]](sqrt(rowSums(sweep(gap, 2, bandwidth, "/")^2)))
    terms <- if (degree == 0) matrix(1, nrow(x)) else cbind(1, polym(gap, degree = degree, raw = TRUE))
    s <- rbind(lm.wfit(terms, diag(nrow(x)), w)$coefficients, NA)
    c(fitted = sum(s[1, ] * frame[[1]]), hat = unname(s[1, i]), norm = sqrt(sum(s[1, ]^2)), slope = sum(s[2, ] * frame[[1]]))
  })
  c(list(data = data, formula = formula, options = list(bandwidth = bandwidth, degree = degree, kernel = kernel),
         rows = rows - 1), as.list(as.data.frame(t(local))))
}

grid <- expand.grid(degree = 0:3, kernel = names(kernels), stringsAsFactors = FALSE)
exact <- c(
  Map(function(degree, kernel) case("mcycle", "accel ~ times", if (kernel == "gaussian") 2 else 7.1, degree, kernel),
      grid$degree, grid$kernel),
  list(case("airquality", "Ozone ~ Wind + Temp", c(3, 8), 3, "gaussian"),
       case("airquality", "Ozone ~ Wind + Temp", c(9.1, 21), 2, "biweight"))
)
d <- read.csv("../../datasets/faithful.csv")
binned <- KernSmooth::locpoly(d$waiting, d$eruptions, bandwidth = 4, gridsize = 54, truncate = FALSE)
jsonlite::write_json(list(exact = exact, binned = binned), "locpoly.json", auto_unbox = TRUE, digits = I(12), na = "null")
