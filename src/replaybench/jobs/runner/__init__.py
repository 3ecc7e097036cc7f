"""The one queue, and the workers that train its runs."""
