"""Parsers for files: CSV, JSON Lines, GeoJSON and Parquet."""
