"""What every layer needs and none owns: seeds, workers, wording and display."""
