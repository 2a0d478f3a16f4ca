"""Many estimates in one job."""
