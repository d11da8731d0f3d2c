#!/usr/bin/env bash
# A fit and a projection as Slurm job arrays, with no scheduler to run. Each task reads one shard
# into moments, one job merges them into model.h5, and each task of a second array projects one
# shard. The glob 'scores/*.h5' then reads all the scores. Prints the id of the last array.
#
# usage: bash array.sh DATA SHARDS K [STEPS]       as in: bash array.sh 'faces_*.h5' 64 100 l2
set -euo pipefail
export DATA=$1 SHARDS=$2 K=$3 STEPS=${4:-}
mkdir -p parts scores logs
PARTS=$(mktemp -d parts/XXXXXX)
export PARTS

# submit NAME AFTER [OPTION...] COMMAND: prints the id of a job that runs once AFTER has succeeded.
# Without --kill-on-invalid-dep, it would wait for ever if that failed. With exec, the SIGTERM of a
# time limit reaches streampca, which saves a checkpoint.
submit() {
  sbatch --parsable --job-name="$1" ${2:+--dependency="afterok:$2" --kill-on-invalid-dep=yes} \
    --cpus-per-task=1 --mem=2G --time=1:00:00 --output=logs/%x-%j.log "${@:3:$#-3}" \
    --wrap="exec streampca ${!#}" | cut -d';' -f1
}
SHARD='"$DATA" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" --checkpoint checkpoints'
ACCUMULATE="accumulate $SHARD"' ${STEPS:+--steps "$STEPS"} -o "$PARTS/$SLURM_ARRAY_TASK_ID.h5"'
FIRST=0 LAST=$((SHARDS - 1)) JOB=

# Steps learn from all the data. Shard 0 does that once, and the others take them from its file.
if [[ -n $STEPS && $LAST -gt 0 ]]; then
  JOB=$(submit learn "" --array=0 "$ACCUMULATE")
  FIRST=1 STEPS=$PARTS/0.h5
fi
JOB=$(submit accumulate "$JOB" --array="$FIRST-$LAST" "$ACCUMULATE")
JOB=$(submit merge "$JOB" 'fit "$PARTS/*.h5" -k "$K" -o model.h5')
submit project "$JOB" --array="0-$LAST" \
  "project model.h5 $SHARD"' -o "scores/$SLURM_ARRAY_TASK_ID.h5"'
