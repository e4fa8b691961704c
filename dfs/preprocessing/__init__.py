"""Column statistics, scaling, the Gram matrix and principal components."""
