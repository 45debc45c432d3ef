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
data(Guns, package = "AER")
save(Guns[c("state", "year", "law", "violent")], "guns")
data(CigarettesSW, package = "AER")
save(with(CigarettesSW, data.frame(state, year, packs = round(packs, 5), price = round(price / cpi, 5),
     income = round(income / population / cpi, 5), sales_tax = round((taxs - tax) / cpi, 5), excise = round(tax / cpi, 5))),
     "cigarettes")
save(MASS::quine, "quine")
save(datasets::warpbreaks, "warpbreaks")
data(engel, package = "quantreg")
save(engel, "engel")
save(ISLR2::Hitters, "hitters")
save(data.frame(MASS::phones), "phones")
save(glmmTMB::Salamanders[c("site", "mined", "cover", "sample", "spp", "count")], "salamanders")
lung <- survival::lung[c("inst", "time", "status", "age", "sex", "ph.ecog", "ph.karno", "wt.loss")]
save(transform(lung, status = status - 1, sex = c("male", "female")[sex]), "lung")
save(with(survival::mgus2, data.frame(age, sex, mspike, time = ifelse(pstat == 1, ptime, futime),
                                      event = ifelse(pstat == 1, "progression", c("censored", "death")[death + 1]))), "mgus")
save(datasets::infert[c("case", "spontaneous", "induced", "stratum", "pooled.stratum")], "infert")
data(BtheB, package = "HSAUR")
save(with(BtheB, data.frame(patient = rep(1:100, each = 4), arm = rep(c("control", "therapy")[treatment], each = 4),
                            drug = rep(drug, each = 4), baseline = rep(bdi.pre, each = 4), month = c(2, 4, 6, 8),
                            bdi = c(rbind(bdi.2m, bdi.4m, bdi.6m, bdi.8m)))), "blues")
