_target_: random_walk.RandomWalk
name: random_walk
iterations: 200
lr: 0.1
