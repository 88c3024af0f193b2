"""How predictions compare with labels."""
