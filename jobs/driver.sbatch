#!/usr/bin/env bash
# Runs the driver as a Slurm job, with `twindex` on PATH:  sbatch jobs/driver.sbatch JOB.toml
# If JOB.toml has no [cluster.slurm], the workers run inside this job: add --cpus-per-task and --mem.
#
# A second job of this name waits for the first. SIGTERM comes two minutes before the time limit.
#SBATCH --job-name=twindex
#SBATCH --dependency=singleton
#SBATCH --signal=B:TERM@120
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --output=twindex-%j.json
#SBATCH --error=twindex-%j.log
set -euo pipefail

exec twindex run "${1:?usage: sbatch driver.sbatch JOB.toml}" --gc --json
