"""The Python side of the Snakemake rules: their inputs, their resources and their jobs."""
