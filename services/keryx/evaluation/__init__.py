"""Running a suite of objectives, and comparing models on it."""
