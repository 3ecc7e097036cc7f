"""Studies, their grids of runs, and which runs have records. Nothing here imports torch."""
