"""What a run stores: its folder, checkpoints, logs, reports and training record."""
