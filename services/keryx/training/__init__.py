"""Fine-tuning on harvested runs, and putting the result into service."""
