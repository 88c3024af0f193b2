"""Long work that a page asks for, each piece in a process of its own."""
