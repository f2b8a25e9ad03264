"""Carries out a plan, here or on a cluster, and keeps each result as it comes."""
