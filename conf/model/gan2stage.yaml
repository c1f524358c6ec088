_target_: tsgen.models.imputers.gan2stage.TwoStageGAN
name: gan2stage
keep_structure: false
batch_size: 64
iterations: null  # follows from the number of rows
max_iterations: 500
early_stopping: false
lr: 1e-3
k_pretrain: null  # a third of iterations
k: 1
hidden: 64
code: 64
dropout: 0.0
clip: 0.1
masked_critic: true
k_search: 100
lr_search: 0.1
prior_weight: 0.02
critic_weight: 0.01
