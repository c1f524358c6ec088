# Our improved GT-GAN and E²GAN.
suffix: ""  # appended to the model's name in every result
