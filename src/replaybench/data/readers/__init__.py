"""Read a copy of a dataset, in whatever form it came."""
