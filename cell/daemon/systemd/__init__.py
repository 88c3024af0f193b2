"""The daemon as a systemd service: notifications, installation, and what follows a crash."""
