"""Protobuf schemas, as .proto text or compiled, to descriptors."""

import binascii
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from gridmedian.errors import InputError
from gridmedian.ingest.messages.registry import MAX_SCHEMA_BYTES, Registered

Files = dict[str, FileDescriptorProto]
"""By name, each after those that it imports."""

_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
# Registries take these for granted, and store no reference to them.
_STANDARD = re.compile(r"(google/(?:protobuf|type|api)|confluent(?:/type)?)/(\w+)\.proto")
_COMPILE_SECONDS = 20
_MAIN = "gridmedian-input.proto"


def load_registered(registered: Registered) -> FileDescriptor:
    registered.require("protobuf")
    files: Files = {}
    for name, text in (*registered.references, (_MAIN, registered.text)):
        try:
            # Some clients register the compiled form, in base 64.
            file = FileDescriptorProto.FromString(binascii.a2b_base64(text, strict_mode=True))
        except (ValueError, DecodeError):
            file = _compile_text(text, files)
        _add_standard(file.dependency, files)
        file.name = name
        files.setdefault(name, file)
    return _build(files)


def load_file(path: Path) -> FileDescriptor:
    """A .proto file, whose imports are looked for beside it and above it, or the last file of a descriptor set."""
    if path.stat().st_size > MAX_SCHEMA_BYTES:
        raise InputError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
    files: Files = {}
    if path.suffix == ".proto":
        _add_standard(_IMPORT.findall(path.read_text(encoding="utf-8-sig")), files)
        compiled = _compile(path.name, list(path.absolute().parents), files)
    else:
        try:
            compiled = FileDescriptorSet.FromString(path.read_bytes()).file
        except DecodeError:
            raise InputError("it is neither a .proto file nor a descriptor set") from None
    for file in compiled:
        _add_standard(file.dependency, files)
        files.setdefault(file.name, file)
    return _build(files)


def message_at(file: FileDescriptor, indexes: Sequence[int]) -> Descriptor:
    """The first index counts the file's messages, and each further one those within the last."""
    names, scope = [], FileDescriptorProto.FromString(file.serialized_pb).message_type
    for index in indexes:
        if not 0 <= index < len(scope):
            raise InputError("the message's index is not in its schema")
        names.append(scope[index].name)
        scope = scope[index].nested_type
    return file.pool.FindMessageTypeByName(".".join(filter(None, [file.package, *names])))


def all_messages(messages: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for message in messages:
        yield message
        yield from all_messages(message.nested_types)


def _build(files: Files) -> FileDescriptor:
    pool = DescriptorPool()
    try:
        return [pool.AddSerializedFile(file.SerializeToString()) for file in files.values()][-1]
    except (TypeError, IndexError) as error:
        raise InputError(f"not a valid Protobuf schema ({error!s:.200})") from None


def _add_standard(names: Iterable[str], files: Files) -> None:
    for name in names:
        if name not in files and (match := _STANDARD.fullmatch(name)):
            package = match[1].replace("/", ".").replace("confluent", "confluent_kafka.schema_registry.confluent")
            with suppress(ImportError):
                file = FileDescriptorProto.FromString(
                    import_module(f"{package}.{match[2]}_pb2").DESCRIPTOR.serialized_pb
                )
                _add_standard(file.dependency, files)
                file.name, files[name] = name, file


def _compile_text(text: str, files: Files) -> FileDescriptorProto:
    """Alone in an empty folder, so that it can import only `files`."""
    _add_standard(_IMPORT.findall(text), files)
    with tempfile.TemporaryDirectory(prefix="gridmedian-") as folder:
        Path(folder, _MAIN).write_text(text, encoding="utf-8")
        return _compile(_MAIN, [Path(folder)], files)[-1]


def _compile(name: str, folders: Sequence[Path], files: Files) -> Sequence[FileDescriptorProto]:
    """The protobuf library reads only compiled schemas. Its compiler reports faults on standard error."""
    with tempfile.TemporaryDirectory(prefix="gridmedian-") as scratch:
        known, compiled = Path(scratch, "known"), Path(scratch, "compiled")
        known.write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        paths = [f"--proto_path={folder}" for folder in folders]
        options = ["--include_imports", f"--descriptor_set_in={known}", f"--descriptor_set_out={compiled}"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *paths, *options, str(folders[0] / name)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"compiling the schema took over {_COMPILE_SECONDS} s") from None
        if done.returncode:
            raise InputError(f"not a valid Protobuf schema ({done.stderr.strip()[-200:]!r})")
        return FileDescriptorSet.FromString(compiled.read_bytes()).file
