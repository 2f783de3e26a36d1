"""What a run takes of each device: estimated to fit the one at hand, or compiled for another."""
