"""What a policy scales: the kinds, their pods, who else writes their counts, and the write itself."""
