"""A plan is carried out, here or on a cluster, and each result is kept as it comes."""
