"""What everything else stands on: errors, files, random streams, and values over lanes."""
