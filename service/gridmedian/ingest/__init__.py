"""Messages, files and arrays in; batches out. Parsers make tables of cells, and one reader converts them all."""
