"""Classifiers trained elsewhere, turned into bundles. Needs the `keras` extra."""
