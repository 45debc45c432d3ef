# Sandwich covariances of an ordinal model. Run from this folder: Rscript sandwiches.R
d <- na.omit(read.csv("../../datasets/penguins.csv", stringsAsFactors = TRUE, na.strings = c("", "NA")))
d$size <- cut(d$body_mass_g, c(0, 3500, 4000, 5000, 7000))
d$batch <- (seq_len(nrow(d)) - 1) %/% 10
d$turn <- (seq_len(nrow(d)) - 1) %% 25
m <- MASS::polr(size ~ I(bill_length_mm - 44) + sex, d, Hess = TRUE, control = list(reltol = 1e-16, maxit = 5000))
jsonlite::write_json(lapply(list(
  HC0 = sandwich::sandwich(m), HC1 = sandwich::sandwich(m, adjust = TRUE),
  batch = sandwich::vcovCL(m, d$batch), batch_HC1 = sandwich::vcovCL(m, d$batch, type = "HC1"),
  two_way = sandwich::vcovCL(m, d[c("batch", "turn")], fix = TRUE),
  lags = sandwich::NeweyWest(m, lag = 3, prewhite = FALSE)
), unname), "sandwiches.json", digits = I(10))
