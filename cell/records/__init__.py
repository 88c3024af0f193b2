"""What the cell remembers: verdicts, raw frames, and the messages that it still owes."""
