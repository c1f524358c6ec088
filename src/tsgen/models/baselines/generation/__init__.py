"""The generators that GT-GAN is compared with."""
