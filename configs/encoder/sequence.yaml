# @package _global_
# Read x as sequences: 1-d convolutions, then GeM.
defaults: [/encoder/auto@encoder, _self_]

encoder: {x: {name: sequence}}
data: {x_kind: sequences}
