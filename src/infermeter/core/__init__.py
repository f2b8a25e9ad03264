"""What every workload and runtime shares: options, planning, the measuring loop, the worker and the verdicts."""
