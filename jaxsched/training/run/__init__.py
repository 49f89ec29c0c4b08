"""The life of a run: its config, its folder, its compiled programs and its loop."""
