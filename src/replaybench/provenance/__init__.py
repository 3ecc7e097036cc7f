"""Hash the code and the files that a run was made from. No torch is imported."""
