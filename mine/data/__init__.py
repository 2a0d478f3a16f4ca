"""From named columns to clean Pairs, and their folds."""
