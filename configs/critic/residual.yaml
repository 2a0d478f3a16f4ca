# A closed-form Gaussian critic, whose coordinates a network then bends.
name: residual
features: 16
