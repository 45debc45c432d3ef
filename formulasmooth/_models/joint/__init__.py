"""Models with several linear predictors or further parameters, which glm, glmer and gam share."""
