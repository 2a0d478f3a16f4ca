# The inner product of two encoders.
name: separable
features: 32
