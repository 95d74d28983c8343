"""Oblivious trees: their form, the split search and the leaf values."""
