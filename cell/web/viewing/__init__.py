"""Records turned into pictures, charts and tables."""
