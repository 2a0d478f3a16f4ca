"""MLflow: a run is recorded in its folder, and another process sends the record to the store. Also the dashboard."""
