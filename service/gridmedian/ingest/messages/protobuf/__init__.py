"""Protobuf, through the protobuf library."""
