"""How many replicas to propose: a rule that a replay of history chose, and what to do without a model."""
