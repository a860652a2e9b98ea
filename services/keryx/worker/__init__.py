"""Claim, run, commit, announce. Knows nothing of agents, models or tools."""
