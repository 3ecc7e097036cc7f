"""Online replay methods and their baselines, from ER-ACE's paper and later ones."""
