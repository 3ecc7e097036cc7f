"""Online replay, and its bounds: ER-ACE's paper and later ones."""
