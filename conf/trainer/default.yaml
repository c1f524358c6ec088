_target_: lightning.Trainer
accelerator: auto
devices: 1
# The model's schedule decides when to stop, and tsgen has its own progress bar and checkpoints.
max_epochs: -1
enable_checkpointing: false
enable_progress_bar: false
enable_model_summary: false
