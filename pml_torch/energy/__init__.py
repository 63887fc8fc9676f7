"""The energy that is cut: its cues, and the seeds that say which object is meant."""
