# @package _global_
# x at time t against y at time t + lag, for each lag from first to last.
defaults:
  - override /preset: fast  # unless the command line names one

question:
  kind: lags
  first: -5  # rows, or times such as 6h or 2D
  last: 5
  step: 1
  lags: null  # a list, in place of the three above
