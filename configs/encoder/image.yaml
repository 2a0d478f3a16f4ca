# @package _global_
# Read x as images: 2-d convolutions, then GeM.
defaults: [/encoder/auto@encoder, _self_]

encoder: {x: {name: image}}
data: {x_kind: images}
