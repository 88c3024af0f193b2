"""From labelled data to a bundle. Needs the `train` extra."""
