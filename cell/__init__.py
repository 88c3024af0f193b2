"""The inspection cell. docs/architecture.md gives its layers."""
