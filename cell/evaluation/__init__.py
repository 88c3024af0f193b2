"""How a bundle does on labelled data, judged as production judges."""
