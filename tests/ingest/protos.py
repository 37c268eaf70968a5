"""Protobuf classes, compiled as a producer's build would."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

PLACE = """syntax = "proto3"; package city;
message Place { double lat = 1; double lon = 2; }
"""
RIDE = """syntax = "proto3"; package city;
import "place.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Heartbeat { int32 uptime = 1; }
message Ride {
  enum Kind { TAXI = 0; POOL = 1; }
  message Stop { sint32 wait = 1; }
  double x = 1; optional float y = 2; Place at = 3; google.protobuf.Timestamp time = 4; Kind kind = 5;
  repeated double v = 6; repeated Stop stops = 7; map<string, double> extra = 8;
  google.protobuf.DoubleValue tip = 9; uint64 id = 10; string zone = 11;
}
message Row { optional double x = 1; optional double y = 2; optional int64 t = 3; optional string k = 4;
  optional double w = 5; optional string type = 6; }
"""


def write_protos(folder):
    (folder / "place.proto").write_text(PLACE)
    (folder / "ride.proto").write_text(RIDE)
    return folder / "ride.proto"


@cache
def descriptor_set():
    with tempfile.TemporaryDirectory() as scratch:
        write_protos(folder := Path(scratch))
        flags = ["-I.", "--include_imports", "--descriptor_set_out=set"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, "ride.proto"], cwd=folder, check=True)
        return (folder / "set").read_bytes()


@cache
def _pool():
    pool = DescriptorPool()
    for file in FileDescriptorSet.FromString(descriptor_set()).file:
        pool.Add(file)
    return pool


def message_class(name):
    return GetMessageClass(_pool().FindMessageTypeByName(f"city.{name}"))
