"""One file per way of ordering samples."""
