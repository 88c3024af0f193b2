"""What the real arm and turntable drivers share: limits, and following a move to its end."""
