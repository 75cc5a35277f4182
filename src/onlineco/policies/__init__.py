"""Feature maps with their policies, and the files in which a policy and its run are stored."""
