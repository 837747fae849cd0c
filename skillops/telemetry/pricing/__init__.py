"""Model prices: what a model call costs, and the prices that a project sets itself."""
