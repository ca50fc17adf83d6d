"""scikit-learn's common models and metrics in JAX, for batches of column subsets.

This package takes arrays and an estimator, and imports nothing from the rest of `selection`.
"""
