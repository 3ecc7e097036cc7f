"""Methods that keep no image: EFC and its baselines."""
