"""What `cell demo` adds to the daemon: its settings, models, MES and controls."""
