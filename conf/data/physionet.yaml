_target_: tsgen.datasets.physionet.PhysioNet
name: physionet
task: impute
steps: 48
usual_drop_mode: cells
split: [0.64, 0.16, 0.2]
all_features: false  # true adds MechVent, Weight and the descriptors, as in the E²GAN paper
