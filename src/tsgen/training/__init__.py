"""Run set-up, the schedule, checkpoints and logging."""
