"""Options become a plan: groups of cases that are measured together."""
