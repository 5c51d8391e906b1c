"""Components that several workloads serve. Each is judged and sized as one, and its count is then made into a mix."""
