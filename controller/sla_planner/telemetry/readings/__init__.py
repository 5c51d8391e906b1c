"""Counters to `Readings`: the window rule and the arithmetic. Pure, and shared by the live loop and the simulations.

Prometheus works out the live rates and `ScrapeReader` the simulated ones, over the same `RateWindow`. Both give a
`Source` for the frontend and for each workload, and `read_sources` does the rest.
"""
