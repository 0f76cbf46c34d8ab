"""What the stages of a night share: its state, its working files and its output folder."""
