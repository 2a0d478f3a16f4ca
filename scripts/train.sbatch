#!/usr/bin/env bash
# One estimate on one or more nodes. Submit from the checkout, after `make install`; options before the script's name
# are SLURM's, and those after it are train.py's:
#
#   sbatch --gpus-per-task=1 scripts/train.sbatch data=file data.path=table.csv 'data.x=[a,b]' 'data.y=[c]'
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 scripts/train.sbatch precision=bf16
#
# It asks for no GPU unless you do. Ask for one task for each device, and for GPUs by task or by node.
# If several nodes would share the embedded MLflow store, set MLFLOW_TRACKING_URI or MINE_OFFLINE=1 (docs/cluster.md).
#
#SBATCH --job-name=mine
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=01:00:00
# Two minutes before the time limit the job gets this signal, saves, and requeues itself.
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ -z ${SLURM_JOB_GPUS:-}${SLURM_GPUS_ON_NODE:-} && " $* " != *" accelerator=cpu "* ]]; then
    echo "This job asked for no GPU. To use GPUs, submit it as: sbatch --gpus-per-task=1 scripts/train.sbatch ..." \
        "accelerator=cpu hides this notice." >&2
fi

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    "${PYTHON:-.venv/bin/python}" train.py \
    devices="$SLURM_NTASKS_PER_NODE" num_nodes="$SLURM_JOB_NUM_NODES" progress=false "$@"
