# @package _global_
# The GT-GAN paper's Tables 2 to 4, apart from GT-GAN's own row, which gtgan_table5 has.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: timegan,rcgan,crnngan,tforcing,pforcing
      model.cell: gru_dt,gru_d
      data: sines,stocks,energy,mujoco
      drop: 0.3,0.5,0.7
