"""Captures: one part's raw frames in a plain folder, taken or rendered by other software."""
