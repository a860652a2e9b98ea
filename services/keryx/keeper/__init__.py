"""Intake and upkeep, one file for each duty. Any number of keepers may run, with no leader."""
