# @package hydra
# Hydra's own settings. It makes no folders or logs of its own, and leaves logging to the command line.

run:
  dir: .
sweep:
  dir: ${output_dir_or_new:${output_dir}}
  subdir: ${hydra.job.num}
output_subdir: null

job:
  name: mine
  chdir: false
job_logging:
  root: null
hydra_logging:
  root: null

help:
  template: |
    Estimate the mutual information between two variables.

      mine-train                          a built-in task whose answer is known (`python train.py` is the same)
      mine-train data=file data.path=table.csv 'data.x=[a,b]' 'data.y=[c]' output_dir=out
      mine-train --multirun seed=0,1,2    a sweep; with hydra/launcher=slurm, a SLURM array
      mine-train --cfg job preset=fast    show the config and stop
      mine-train --config-dir my_configs experiment=own    add my_configs/experiment/own.yaml

    The same command with the same output_dir resumes an unfinished run.
    Exit codes: 0 done, 2 bad input or config, 3 stopped by a gradient-health check, 75 interrupted.

    == Groups: choose with group=option ==

    $APP_CONFIG_GROUPS

    == Keys: change with key=value ==

    $CONFIG
