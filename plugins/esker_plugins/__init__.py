"""The parts and presets that come with esker. `catalogue` registers their names."""
