#!/usr/bin/env bash
# Train or sweep on all GPUs of a Slurm job. At its time limit or a preemption, it saves and requeues.
#
#     sbatch scripts/train.sbatch configs/gpu.yaml --out runs/big
#     sbatch scripts/train.sbatch sweep configs/sweep.yaml --out runs/sweep
#
# Activate the Python environment first. sbatch's own options replace those below.
# JAX gives each task one GPU, so keep --ntasks-per-node equal to --gpus-per-node.
#SBATCH --job-name=jaxsched
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

command=train
case ${1:-} in train | sweep) command=$1 && shift ;; esac

# --signal reaches the tasks only. A preemption reaches this shell too, which must outlive them.
trap : TERM

# In some releases srun does not inherit --cpus-per-task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 \
    jaxsched "$command" "$@" --resume --distributed
status=$?

# 143 is "stopped and saved". A cancelled job is no longer RUNNING, and stays cancelled.
if [ "$status" = 143 ] && [ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)" = RUNNING ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
