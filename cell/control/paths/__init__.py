"""Whether the arm's moves clear everything in the cell."""
