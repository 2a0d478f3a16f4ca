"""From held-out scores to the bound, its interval, the test and the warnings. Nothing here knows an estimator."""
