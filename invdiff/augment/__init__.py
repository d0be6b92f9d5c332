"""Labelled images that fill the rare environments, as training data for a classifier."""
