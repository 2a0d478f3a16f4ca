"""Checks on the gradients of any model, under Lightning or in a plain loop, and on custom Functions."""
