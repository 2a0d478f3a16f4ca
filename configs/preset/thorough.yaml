# @package _global_
# More folds, so that each critic trains on more rows, a larger network and more patience.
encoder:
  hidden: [96, 96, 96]
training:
  folds: 10
  learning_rate: 3e-3
  max_steps: 4000
  patience: 400
