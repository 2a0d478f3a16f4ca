"""What each layer of a model tells of the label and of the input."""
