"""How light gets from the LCD and the lamps, by way of the part, to a pixel."""
