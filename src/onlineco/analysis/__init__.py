"""The quantities that the paper's theory is about, and the scoring of policies."""
