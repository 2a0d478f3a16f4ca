# @package _global_
# One network on both sides. It runs once a pair, so it gets fewer pairs.
critic:
  name: joint
  features: 32
  hidden: [64, 32]
training:
  negatives: 8
evaluation:
  negatives: 128
