# MINE's bound, and a best estimate of the true value, with the density models' help where the bound may be short.
defaults: [density, _self_]

name: auto
