repeats: 0
downstream: false
published: false  # whether `tsgen results` lists the published figures beside this run
