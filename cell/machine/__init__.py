"""What the cell may do next: pure decisions, with no I/O and no clock."""
