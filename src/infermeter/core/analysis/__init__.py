"""From raw observations to results, findings and verdicts. Nothing here measures."""
