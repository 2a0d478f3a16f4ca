# @package _global_
# Four critics a fold, a larger network and more patience. More folds would leave each too few negatives.
encoder:
  hidden: [64, 64, 64]
training:
  ensemble: 4
  max_steps: 3000
  patience: 320
  validate_every: 60
