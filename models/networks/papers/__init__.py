"""The networks of the two papers, as the view and face graphs of a bundle."""
