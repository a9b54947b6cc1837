"""Linear algebra and statistics that several parts share."""
