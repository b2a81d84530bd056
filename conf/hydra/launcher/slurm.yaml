# On a Slurm cluster, as one job array. Set hydra.launcher.partition, and gpus_per_node for device=cuda.
defaults:
  - submitit_slurm
  - _self_

cpus_per_task: 2
mem_gb: 8
timeout_min: 60
max_num_timeout: 3  # a job that runs out of time is queued again, and resumes from any checkpoint
array_parallelism: 64
