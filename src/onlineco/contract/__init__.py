"""What a problem is, and how an episode of one is played."""
