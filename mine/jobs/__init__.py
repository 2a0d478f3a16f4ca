"""An estimate with an output folder: its lock, its checkpoints and its MLflow run."""
