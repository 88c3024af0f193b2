"""Buttons, interlocks, the stack light and the inspection lamps."""
