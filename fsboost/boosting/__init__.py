"""The boosting round, and the loops around it."""
