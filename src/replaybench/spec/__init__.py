"""What a run is: its settings, and what its parts declare. Nothing here imports torch."""
