"""Parsers for Kafka messages: Avro, JSON and Protobuf."""
