# @package _global_
# Read x as a vector, even if it has the shape of an image.
defaults: [/encoder/auto@encoder, _self_]

encoder: {x: {name: vector}}
data: {x_kind: table}
