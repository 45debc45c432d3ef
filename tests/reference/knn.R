# Values for tests/models/knn/test_against_r.py. Run from this folder: Rscript knn.R
# FNN gives regression without ties. class::knn counts every tie, and reports the winner's share of votes.
set.seed(1)
n <- 60
d <- data.frame(a = round(runif(n), 6), b = round(rnorm(n, sd = 30), 6))
d$y <- round(sin(5 * d$a) + d$b / 40 + rnorm(n, sd = 0.3), 6)
new <- data.frame(a = c(0.1, 0.5, 1.4), b = c(-20, 3, 50))
x <- scale(d[c("a", "b")])
at <- scale(new, attr(x, "scaled:center"), attr(x, "scaled:scale"))

iris <- read.csv("../../datasets/iris.csv")
sepals <- round(10 * iris[1:2])
votes <- class::knn(sepals, sepals, iris[[5]] == "versicolor", k = 7, prob = TRUE)

jsonlite::write_json(list(
  data = as.list(d), new = as.list(new),
  fitted = FNN::knn.reg(x, x, d$y, k = 5)$pred,
  predicted = FNN::knn.reg(x, at, d$y, k = 5)$pred,
  unscaled = FNN::knn.reg(d[c("a", "b")], new, d$y, k = 5)$pred,
  loo_residuals = FNN::knn.reg(x, y = d$y, k = 5)$residuals,
  loocv = sapply(1:58, function(k) FNN::knn.reg(x, y = d$y, k = k, algorithm = "brute")$PRESS / n),
  versicolor = ifelse(votes == "TRUE", attr(votes, "prob"), 1 - attr(votes, "prob"))
), "knn.json", digits = 12)
