"""Readers of the file formats. Each gives a Source, and interprets no values."""
