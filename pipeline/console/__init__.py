"""What the commands print: progress, summaries, and text made safe for a terminal."""
