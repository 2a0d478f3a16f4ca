# One estimate: all of x against y.
kind: single
