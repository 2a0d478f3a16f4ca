"""The one training loop, in which all folds are a single Lightning model."""
