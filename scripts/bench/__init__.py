"""The benchmarks behind docs/benchmarks.md. Run `python -m scripts.bench --help`."""
