"""The barcode scanner."""
