"""Principal component analysis: `fit` computes a `basis` with the `solvers`, and `estimator` is the public API."""
