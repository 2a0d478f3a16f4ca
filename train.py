"""Estimate mutual information from the command line. Start with `python train.py --help`."""

from mine.cli import main

if __name__ == "__main__":
    main()
