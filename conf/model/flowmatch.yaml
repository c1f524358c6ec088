_target_: tsgen.models.flowmatch.model.FlowMatch
name: flowmatch
batch_size: 128
iterations: null  # null: derived from the number of rows
max_iterations: 5000
width: null  # width of the per-step stream; null: derived from the number of channels
window_width: null  # width of the whole-window stream; null: derived from the number of channels
depth: 3
max_regimes: 256  # maximum number of mixture clusters, fewer on small data; 1 disables clustering
lr: 3e-3
weight_decay: 0.01
stagger: 0.3  # 0: one noise schedule for all components; 1: high-variance components first, as with white noise
focus: 0.35  # a component's weight in the loss is its variance to this power
conditional_share: 0.25
solver_steps: 16
draws: 19  # draws per imputed value; the minimum and maximum of 19 form a 90% interval
gaussianise: 1.0
calibrate: true
average: 0.0
keep_structure: true
