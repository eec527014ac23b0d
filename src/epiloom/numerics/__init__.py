"""Array-level mathematics: random draws, count densities, resampling and integrators."""
