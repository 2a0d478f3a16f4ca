# A closed-form Gaussian critic, to which a network then adds.
name: residual
features: 16
correction: [32, 32]  # the layers of a joint network that is trained on top afterwards; [] for none
