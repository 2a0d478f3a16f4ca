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
  screen: true  # scales down the columns that seem not to matter
  start: true  # begins with a Gaussian critic, fitted in closed form to the ranked columns or to these:
  standardise: true
  unmix: true
  harmonics: true
  order: true  # whole numbers may be read as numbers, and not only as classes
  effective_rows: true  # rows that depend on each other count as fewer

training:
  folds: 5
  ensemble: 1  # critics a fold, whose scores are averaged
  validation_fraction: 0.125
  batch_size: 192
  max_batch_values: 1048576  # large images and long sequences get fewer rows a batch, to stay under this
  max_label_batch_size: 80  # for images and sequences against a label, whose classes supply the negatives
  negatives: null  # for each row; null: all other rows of the batch
  learning_rate: 1e-2
  weight_decay: 0.1
  max_steps: 1600
  patience: 160
  needs_lead: true  # a network that is not ahead of its start after 1.5 times the patience stops
  validate_every: 40
  average_weights: true
  input_noise: true  # against a label

evaluation:
  negatives: 2048  # for each held-out row, at most
  block_size: 256  # rows scored at once. It bounds memory, and does not change the answer
  calibrate: true  # false: the scores are only cut to their range
  baselines: true  # cheap critics compete with the network
  pointwise: false
  permutation_test: true  # under 1,000 rows, a test that needs no training joins the critic's
  model_given: true  # regresses x and y on `given`, for the test and for both bounds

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
