"""The checks that every driver of an interface passes: simulated, emulated or on hardware."""
