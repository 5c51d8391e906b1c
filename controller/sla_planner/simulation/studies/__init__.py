"""What the commands run: the demo, a simulation of a trace, a backtest on a history, and a capacity plan."""
