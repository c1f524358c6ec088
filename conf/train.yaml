defaults:
  - _self_
  - model: gtgan
  - method: improved
  - data: sines
  - trainer: default
  - logger: csv
  - eval: full
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

drop: 0.0  # the fraction of the data masked for training
drop_mode: ${data.usual_drop_mode}  # steps, cells or blocks
seed: 0
budget: null  # such as 90s or 10min; null: use the model's step counts
resume: null  # the run directory to resume
checkpoint_every: 30s
select_checkpoint: false  # end with the weights that are best on validation data, instead of the last
progress: true
cuda_graphs: auto  # replay training steps as CUDA graphs; auto: on a CUDA GPU, if the model supports it
static_shapes: auto  # the padded step that never synchronizes with the device; auto: whenever graphs are used
jobs_per_gpu: auto  # how many jobs of a sweep share a GPU; auto: 4, or 1 with a budget

data:  # defaults for every data set; its own file can override them
  task: generate  # or impute, for a model that can do both
  steps: 24
  batch_size: ${oc.select:model.batch_size,128}
  channels: null  # number of leading channels to keep; null: all
  split: [0.8, 0.1, 0.1]  # training, validation and test, for imputers
  usual_drop_mode: steps
  drop: ${drop}
  drop_mode: ${drop_mode}
  seed: ${seed}

hydra:
  output_subdir: null
  callbacks:
    workers:
      _target_: tsgen.experiments.workers.StartWorkerPerSlot
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    # Both names are the same when a sweep is run again, so it finds its finished jobs.
    dir: ${hydra.runtime.cwd}/multirun/${sweep_name:${hydra.overrides.task}}
    subdir: ${job_name:}
  help:
    template: |-
      Train a model on a data set, score it, and write a report.

        python -m tsgen.train model=gtgan data=energy drop=0.5
        python -m tsgen.train -m model=gtgan data=stocks model.p_mle=1,2,3

      Groups, chosen with group=option:

      $APP_CONFIG_GROUPS
      Keys, changed with key=value:

      $CONFIG
