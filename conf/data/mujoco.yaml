_target_: tsgen.datasets.mujoco.MuJoCo
name: mujoco
series: 4620
