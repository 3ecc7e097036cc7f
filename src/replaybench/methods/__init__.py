"""A folder per family of methods, and in it a file per method."""
