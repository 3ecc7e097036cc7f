"""Read a dataset in whatever form it came. Each reader returns an `ImageTable`."""
