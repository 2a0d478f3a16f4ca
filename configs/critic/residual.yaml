# A closed-form Gaussian critic, whose coordinates a network then bends.
name: residual
features: 16
correction: [32, 32]  # the layers of a joint network that is trained on top afterwards; [] for none
