# @package _global_
# More training rows, a larger network and more patience. Yet more folds would leave each too few negatives.
encoder:
  hidden: [64, 64, 64]
training:
  folds: 6
  validation_fraction: 0.1
  batch_size: 256
  learning_rate: 6e-3
  max_steps: 6000
  patience: 600
