"""Bounds, critics, encoders and the loss. They need torch alone."""
