"""What Snakemake and DVC are told of a suite, and the jobs that they start."""
