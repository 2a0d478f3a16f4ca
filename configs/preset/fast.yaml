# @package _global_
# Fewer folds, a smaller network and less patience.
encoder:
  hidden: [32, 32]
training:
  folds: 3
  batch_size: 160
  max_steps: 300
  patience: 60
  validate_every: 30
evaluation:
  negatives: 1024
