"""Checks on the gradients of any Lightning model, and on custom Functions."""
