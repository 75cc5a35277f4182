"""Learn online decision rules with natural policy gradient and curricula."""
