"""Simulated fleets: request by request, under a steady load, or as the sizing's fluid."""
