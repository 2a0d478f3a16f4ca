"""Reads users' files and objects into clean rows, and splits them."""
