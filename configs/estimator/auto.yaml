# MINE's bound, and a best estimate of the true value, which neighbours and density models check where they can help.
defaults: [density, _self_]

name: auto
