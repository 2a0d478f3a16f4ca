# python train.py -m hydra/launcher=slurm seed=0,1,2 submits one SLURM array, with a job for each seed.
# Change a key with, for example, hydra.launcher.partition=gpu hydra.launcher.gpus_per_node=1.
defaults:
  - submitit_slurm

nodes: ${num_nodes}
tasks_per_node: ${devices}
gpus_per_node: null  # no GPU, unless you set this or gpus_per_task
cpus_per_task: 2
mem_gb: null
partition: null
timeout_min: 60
signal_delay_s: 120  # this long before the time limit, a job saves and requeues itself
max_num_timeout: 3  # submitit's own requeues, for a warning that comes while a job is still starting
stderr_to_stdout: true
setup:
  - export SLURM_KILL_BAD_EXIT=0  # each task of a failed job still has its outcome to hand back
