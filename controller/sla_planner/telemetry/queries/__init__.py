"""The PromQL, and asking it. Policies share their queries, so the number does not grow with theirs."""
