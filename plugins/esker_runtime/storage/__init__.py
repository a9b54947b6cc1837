"""Saved runs and stores."""
