"""What stands between a proposed count and a decided one: evidence, delays, rate, bounds, schedules and GPU budgets."""
