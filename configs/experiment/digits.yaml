# @package _global_
# scikit-learn's images of digits through the GeM encoder, against their labels.
defaults:
  - override /data: digits
  - override /encoder: image

training:
  batch_size: 128
