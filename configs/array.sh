#!/usr/bin/env bash
# A fit as a Slurm job array, with no scheduler to run: each task reads one shard into moments,
# and a last job merges them into model.h5. Prints the id of that job.
#
# usage: bash array.sh DATA SHARDS K       as in: bash array.sh 'faces_*.h5' 64 100
set -euo pipefail
export DATA=$1 SHARDS=$2 K=$3
mkdir -p parts logs

# With exec, the SIGTERM of a time limit reaches streampca, which saves a checkpoint.
ARRAY=$(sbatch --parsable --array="0-$((SHARDS - 1))" --cpus-per-task=1 --mem=2G --time=1:00:00 \
  --job-name=accumulate --output=logs/%x-%A-%a.log --wrap='
    exec streampca accumulate "$DATA" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" \
      --checkpoint checkpoints -o "parts/$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID.h5"')
export ARRAY=${ARRAY%%;*}

# Without --kill-on-invalid-dep, the merge would wait for ever once a task had failed.
sbatch --parsable --dependency="afterok:$ARRAY" --kill-on-invalid-dep=yes --mem=2G --time=0:10:00 \
  --job-name=merge --output=logs/%x-%j.log --wrap='
    exec streampca fit "parts/$ARRAY-*.h5" -k "$K" -o model.h5'
