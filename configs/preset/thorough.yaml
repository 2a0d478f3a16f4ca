# @package _global_
# More folds, so that each critic trains on more rows, a larger network and more patience.
encoder:
  hidden: [64, 64, 64]
training:
  folds: 10
  batch_size: 256
  learning_rate: 6e-3
  max_steps: 4000
  patience: 400
