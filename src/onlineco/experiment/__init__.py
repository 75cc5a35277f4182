"""Hydra, Lightning, the run's folder and the display. The paper's experiments start in `app` and `module`."""
