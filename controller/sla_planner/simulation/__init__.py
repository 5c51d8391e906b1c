"""What the planner would do: simulated fleets, their traffic, the rivals, and the studies that the commands run."""
