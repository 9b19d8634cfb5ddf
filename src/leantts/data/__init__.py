"""Lists of recordings, prepared datasets and batches."""
