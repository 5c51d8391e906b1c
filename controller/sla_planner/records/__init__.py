"""Decisions with their inputs: kept in a file, decided again, and explained."""
