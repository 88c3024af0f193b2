"""Where the part lies, and where each view shows it."""
