# A built-in task, whose mutual information is known.
defaults: [_common, _self_]

source: task
name: ring  # points near a circle: uncorrelated, yet dependent
rows: 10000
