"""Scores rows that the critic never saw, and says how far to trust the result."""
