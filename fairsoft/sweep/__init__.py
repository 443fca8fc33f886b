"""Fairness and cost by cluster count and method, and the paper's experiments as one such sweep."""
