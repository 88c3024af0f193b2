"""What HTML reports and pictures are made of."""
