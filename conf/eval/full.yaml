repeats: 10
downstream: true
published: false  # whether `tsgen results` lists the published figures beside this run
