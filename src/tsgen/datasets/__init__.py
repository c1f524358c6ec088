"""A LightningDataModule for each benchmark, and one for a user's table."""
