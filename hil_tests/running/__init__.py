"""How `cell hil` selects, runs and reports the tests."""
