"""The experts, one to a file. `expert_pipeline.py` lists them in the order in which they run."""
