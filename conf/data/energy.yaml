_target_: tsgen.datasets.energy.Energy
name: energy
