"""Series containers, their schema, and the batches that models receive."""
