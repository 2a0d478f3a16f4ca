# A built-in task, whose mutual information is known.
defaults: [_common, _self_]

source: task
name: spiral-multinormal-sparse-3-3-2-2.0
rows: 10000
