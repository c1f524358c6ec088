"""The imputers that E²GAN is compared with."""
