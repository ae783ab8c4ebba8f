def summary(*a): return []
details=summary
