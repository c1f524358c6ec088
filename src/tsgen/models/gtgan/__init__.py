"""GT-GAN, its components and its ablations."""
