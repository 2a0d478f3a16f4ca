"""MLflow, the figure and the summary in words."""
