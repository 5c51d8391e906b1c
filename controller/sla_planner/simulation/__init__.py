"""What the planner would do: simulated fleets, the traffic to feed them, the rivals to beat, and the report."""
