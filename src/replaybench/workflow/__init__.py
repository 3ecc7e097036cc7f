"""What the Snakemake rules and the DVC stages call."""
