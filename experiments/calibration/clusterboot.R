# Hennig's own implementation of the Jaccard criterion, on a matrix of distances.
# Rscript clusterboot.R DISTANCES.csv K RESAMPLES prints each cluster's medoid (from 0), mean and standard error.
suppressMessages(library(fpc))
arguments <- commandArgs(trailingOnly = TRUE)
distances <- as.dist(as.matrix(read.csv(arguments[1], header = FALSE)))
resamples <- as.integer(arguments[3])
boot <- clusterboot(
  distances, B = resamples, bootmethod = "boot", clustermethod = claraCBI,
  k = as.integer(arguments[2]), usepam = TRUE, seed = 1, count = FALSE
)
found <- data.frame(
  medoid = boot$result$result$id.med - 1,
  jaccard = boot$bootmean,
  error = apply(boot$bootresult, 1, sd) / sqrt(resamples)
)
write.csv(found, row.names = FALSE)
