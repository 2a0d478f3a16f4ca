"""What a user reads: the summary and the figures."""
