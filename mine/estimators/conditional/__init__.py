"""The model of `given`: what it explains of x and y is taken out before any information is estimated."""
