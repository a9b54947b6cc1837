"""Many independent runs in arrays with a leading batch axis."""
