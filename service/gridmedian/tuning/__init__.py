"""Suggestions from history."""
