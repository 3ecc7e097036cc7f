"""Settings, grids and run ids. Nothing here imports torch, so the DAG builds fast."""
