"""What the cell does: sequencing, seeing, verdicts, records and the command line."""
