"""Scoring runs, harvesting the good ones, and the dataset that they make."""
