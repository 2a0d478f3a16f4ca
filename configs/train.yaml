# The defaults of a run. docs/configs.md explains each key.
defaults:
  - _self_
  - hydra: mine
  - data: task
  - estimator: auto
  - encoder: auto
  - bound: mine
  - preset: default
  - critic: residual
  - question: single
  - experiment: null

seed: 0
output_dir: null  # null: a new folder under outputs/. From Python, nothing is written
progress: true

precision: fp32  # fp32, or bf16 or fp16 for automatic mixed precision
accelerator: auto
devices: 1
num_nodes: 1
parallel: auto  # what many devices share: the folds, or each step's batches
tf32: false
compile: false
checkpoint_seconds: 30

preprocessing:
  enabled: true  # false: the critic gets the columns as they are

training:
  folds: 5
  ensemble: 1  # critics a fold, whose scores are averaged
  validation_fraction: 0.125
  batch_size: 192
  negatives: null  # for each row; null: all other rows of the batch
  learning_rate: 1e-2
  weight_decay: 0.1
  max_steps: 1600
  patience: 160
  validate_every: 40
  average_weights: true

evaluation:
  negatives: 2048  # for each held-out row, at most
  block_size: 256  # rows scored at once. It bounds memory, and does not change the answer
  baselines: true  # cheap critics are weighed beside the network
  pointwise: false

health:  # raise, warn or "off"
  backward_not_called: raise
  no_gradient: raise
  unregistered_parameter: raise
  not_in_optimizer: raise
  non_finite: raise
  skipped_steps: raise
  exploding_gradient: warn
  vanishing_gradient: warn
  muted_gradient: warn
  gem_at_bound: warn

tracking:
  enabled: true
  experiment: null  # null: as MLflow's environment variables say, or else "mine"
  run_name: null  # null: the question, as in dose -> effect | age
