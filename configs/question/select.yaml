# @package _global_
# Picks columns of x in turn, each the one that tells most about y beyond those before it.
defaults:
  - override /preset: fast  # unless the command line names one

question:
  kind: select
  count: 5
