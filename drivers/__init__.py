"""One small asynchronous interface per device, and the drivers behind it."""
