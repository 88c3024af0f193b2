"""Placing zones on a part without typing coordinates."""
