"""Settings, recipes and calibrations, validated before anything moves."""
