"""The live planner: observe, decide, act and publish, once an interval."""
