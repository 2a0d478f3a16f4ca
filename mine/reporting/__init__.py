"""What a user reads: the summary, the figure, and the commands that bring runs to the dashboard."""
