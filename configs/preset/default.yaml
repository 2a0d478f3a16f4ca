# @package _global_
# The values in train.yaml.
