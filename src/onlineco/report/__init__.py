"""All that is shown: the terminal's tables, figures, and the page for a folder of runs."""
