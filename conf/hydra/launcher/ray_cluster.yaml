# A running Ray cluster whose machines share this directory.
defaults:
  - ray

ray:
  init:
    address: auto
    object_store_memory: null  # the launcher would set it, which Ray refuses for a running cluster
  remote:
    num_cpus: 1
    num_gpus: 0
