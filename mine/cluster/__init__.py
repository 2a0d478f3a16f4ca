"""Processes on a shared machine: signals, ranks and SLURM."""
