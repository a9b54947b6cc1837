"""Readers of earlier stored formats."""
