# @package _global_
# Each column or array of x against y, ranked.
defaults:
  - override /preset: fast  # unless the command line names one

question:
  kind: screen
  sets: null  # named sets of columns to screen instead, such as {size: [height, width], colour: [rgb_*]}
