"""The `cell` program: one module per command."""
