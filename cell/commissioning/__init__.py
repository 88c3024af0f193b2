"""From a bare cell and a new part to a qualified recipe."""
