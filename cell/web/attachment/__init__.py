"""The part of the station that runs inside the daemon. None of it waits for a browser."""
