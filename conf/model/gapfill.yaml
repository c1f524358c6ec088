_target_: tsgen.models.gapfill.model.GapFill
name: gapfill
batch_size: 64
iterations: null  # null: derived from the number of rows
max_iterations: 3000
early_stopping: true
width: null  # null: derived from the number of channels
depth: 3
dropout: 0.1
causal: ${oc.select:data.past_only,false}  # impute from past observations only
hide: 0.15
lr: 4e-3
weight_decay: 0.1
average: 0.0
keep_structure: true
