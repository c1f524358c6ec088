_target_: tsgen.models.baselines.imputation.saits.SAITS
name: saits
batch_size: 32
iterations: null  # null: derived from the number of rows
max_iterations: 4000
early_stopping: true
lr: 1e-3
hide: 0.2
width: 256
feed_forward_width: 128
layers: 2  # in each of the two blocks
heads: 4
dropout: 0.1
keep_structure: false
