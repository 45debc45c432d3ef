# Tests of one curve against another. Run from this folder: Rscript curve_test.R
cars <- read.csv("../../datasets/cars.csv")
exact <- function(...) loess(dist ~ speed, cars, surface = "direct", statistics = "exact", ...)
stiff <- exact(degree = 1); loose <- exact(span = 0.5)
air <- read.csv("../../datasets/airquality.csv")
one <- mgcv::gam(Ozone ~ s(Temp, bs = "cr") + Wind, data = air)
two <- mgcv::gam(Ozone ~ s(Temp, bs = "cr") + s(Wind, bs = "cr"), data = air)
table <- anova(one, two, test = "F")
out <- list(loess = as.list(setNames(anova(stiff, loose)[2, 3:4], c("f", "p_value"))),
            gam = list(df = table$Df[2], sum_sq = table$Deviance[2], f = table$F[2], p_value = table$`Pr(>F)`[2]))
writeLines(jsonlite::toJSON(out, digits = NA, auto_unbox = TRUE), "curve_test.json")
