"""Results, scores and events out: as messages, files, tables and pictures."""
