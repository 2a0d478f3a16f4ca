"""From data and settings to a critic and its inputs, for all folds at once."""
