"""The benchmark of planted faults and false alarms. `ci/detection` runs it."""
