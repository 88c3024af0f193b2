"""What a simulated part is made of: its shape, finish, flaws and harmless marks."""
