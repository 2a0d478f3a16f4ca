# @package _global_
# MINE as published: a joint critic, one negative a row, raw columns and the last weights.
defaults:
  - override /estimator: critic
  - override /critic: joint

bound:
  alpha: 0.01
encoder:
  hidden: []
evaluation:
  baselines: false
preprocessing:
  enabled: false
training:
  negatives: 1
  learning_rate: 1e-3
  average_weights: false
