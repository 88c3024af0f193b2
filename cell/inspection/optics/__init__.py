"""The lens and the LCD, checked from each part's own frames."""
