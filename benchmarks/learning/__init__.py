"""The whole learning loop, on GSM8K and the embedded models."""
