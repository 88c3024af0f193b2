"""What the cell tells the rest of the plant."""
