"""How the two papers train their networks."""
