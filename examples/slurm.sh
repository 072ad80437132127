#!/bin/bash
# Usage: sbatch slurm.sh JOB KEY OUTPUT
# OUTPUT must be on a shared file system, as the next start may be on other nodes.
#SBATCH --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=8
#SBATCH --time=12:00:00 --signal=TERM@120 --requeue --no-kill --open-mode=append
most_restarts=20

# Two minutes before the limit every rank gets SIGTERM, and the job saves.
srun --kill-on-bad-exit=0 --wait=0 --no-kill \
  cluster-node --role auto --job "$1" --key "$2" --set "output=$3"
(($? != 2)) || exit 2 # bad input

# srun gives the highest status of any rank, so only the run knows how it has ended.
status=$(cluster-ctl status "$3") || exit 1
case $status in
  done:* | stopped:*"cause: cluster-ctl"*) exit 0 ;;
  stopped:* | interrupted:*)
    ((${SLURM_RESTART_COUNT:-0} >= most_restarts)) || scontrol requeue "$SLURM_JOB_ID"
    ;;
esac
exit 1
