# @package _global_
# What x at time t - lag tells about y at time t, beyond y's own recent past.
defaults:
  - override /preset: fast  # unless the command line names one

question:
  kind: transfer
  first: 1  # rows, or times such as 6h or 2D
  last: 5
  step: 1
  lags: null  # a list, in place of the three above
  history: null  # how many of y's last values are given; by default as many as y needs
