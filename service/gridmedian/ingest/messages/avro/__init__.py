"""Avro: schemas, and the kernels that read and write many messages at once."""
