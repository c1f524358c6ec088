"""The models that GT-GAN and E²GAN are compared with."""
