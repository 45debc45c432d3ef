# Writes each data set from the R package that publishes it. Run from this folder: Rscript export.R
save <- function(frame, name) write.csv(frame, paste0(name, ".csv"), row.names = FALSE, quote = FALSE, na = "")

save(palmerpenguins::penguins, "penguins")
save(MASS::mcycle, "mcycle")
save(cbind(model = rownames(datasets::mtcars), datasets::mtcars), "mtcars")
for (name in c("iris", "cars", "faithful", "airquality", "anscombe")) save(getExportedValue("datasets", name), name)
save(rpart::kyphosis, "kyphosis")
save(datasets::quakes, "quakes")
save(data.frame(year = rep(1920:1939, each = 12), month = 1:12, temp = c(datasets::nottem)), "nottem")
save(datasets::ChickWeight, "chickweight")
save(lme4::cbpp, "cbpp")
data(Fatalities, package = "AER")
save(Fatalities[c("state", "year", "fatal", "pop", "beertax", "unemp", "income")], "fatalities")
