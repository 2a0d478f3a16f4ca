"""The ways to estimate mutual information. base.py says what an estimator is."""
