"""From Prometheus's series to the readings that planning is given: `live` reads the present, and `history` the past.

A reading takes three steps. One round of `queries` finds which `engines` run where. `attribution` gives each workload
and frontend its series. A second round fetches the rates for all of them at once, and `readings` does the arithmetic.
"""
