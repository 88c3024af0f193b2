"""Measures relief, gloss and colour against the part's own surroundings, with no network."""
