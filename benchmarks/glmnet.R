# Times glmnet on a problem that head.py wrote, and writes the seconds, then each λ's coefficients.
# Usage: Rscript glmnet.R FOLDER IMAGES CONCEPTS ALPHA THRESHOLD
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
inside <- function(name) file.path(arguments[1], name)
doubles <- function(name) readBin(inside(name), "double", file.size(inside(name)) / 8)

scores <- matrix(doubles("scores"), as.integer(arguments[2]), as.integer(arguments[3]), byrow = TRUE)
labels <- factor(doubles("labels"))
lams <- doubles("lams")
seconds <- system.time(
  fit <- glmnet(scores, labels, family = "multinomial", alpha = as.numeric(arguments[4]), lambda = lams,
                standardize = FALSE, thresh = as.numeric(arguments[5]), maxit = 1e7)
)[["elapsed"]]
stopifnot(length(fit$lambda) == length(lams))

# Class by class, then λ by λ: the bias, then the weights.
writeBin(c(seconds, unlist(lapply(coef(fit), function(class) as.vector(as.matrix(class))), use.names = FALSE)),
         inside("result"))
