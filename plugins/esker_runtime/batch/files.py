"""A batch as bytes: a zip of `batch.json` and the raw `arrays` that it refers to."""

import io
import json
import zipfile
from collections.abc import Iterable
from typing import Any

import array_api_compat
import numpy as np

from esker.errors import EskerError, InputError
from esker_runtime.batch.libraries import create_namespace
from esker_runtime.batch.namespace import ArrayNamespace
from esker_runtime.batch.runs import BatchRuns
from esker_runtime.storage.checkpoint import DECODING_ERRORS
from esker_runtime.storage.encoding import NotSerializableError
from esker_runtime.storage.objects import ObjectDecoder, ObjectEncoder, OutdatedStateError

FORMAT = 1


class BatchEncoder(ObjectEncoder):
    xp: ArrayNamespace

    def encode_object(self, value: Any) -> list[Any]:
        if value is self.xp:
            return ["namespace"]
        if array_api_compat.is_array_api_obj(value):
            return ["device", self.encode(self.xp.to_numpy(value))]
        return super().encode_object(value)


class BatchDecoder(ObjectDecoder):
    xp: ArrayNamespace

    def decode_object(self, tag: str, arguments: list[Any], index: int) -> Any:
        if tag == "namespace":
            return self.xp
        if tag == "device":
            return self.xp.library.asarray(self.decode(*arguments).copy(), device=self.xp.device)
        return super().decode_object(tag, arguments, index)


def encode_batch(runs: BatchRuns) -> bytes:
    encoder = BatchEncoder(bytearray(), runs.loop.parts.values())
    encoder.xp = xp = runs.xp
    try:
        state = encoder.encode(runs)
    except NotSerializableError as error:
        raise InputError(
            f"The batch cannot be saved, because a part holds {error.args[0]!r:.200}, which is not "
            "serializable. Keep numbers, strings, arrays and containers of those."
        ) from None
    header = {"format": FORMAT, "run_count": xp.run_count, "arrays": _describe_arrays(xp)}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("batch.json", json.dumps(header | {"state": state}))
        archive.writestr("arrays", encoder.blob)
    return file.getvalue()


def decode_batch(data: bytes, template: Any, parts: Iterable[Any]) -> BatchRuns:
    """`template` has the library, dtype and device, and `parts` the unregistered classes."""
    try:
        return _decode_batch(data, template, parts)
    except EskerError:
        raise
    except OutdatedStateError:
        raise InputError("It was saved by another version of esker. Load it with that.") from None
    except DECODING_ERRORS as error:
        raise InputError(
            f"It is damaged, or was not written by BatchOptimizer.save ({error!s:.200})."
        ) from None


def _decode_batch(data: bytes, template: Any, parts: Iterable[Any]) -> BatchRuns:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        document, blob = json.loads(archive.read("batch.json")), archive.read("arrays")
    if document["format"] != FORMAT:
        raise OutdatedStateError
    if template is None:
        template = np.empty(0, np.float32 if "float32" in document["arrays"] else float)
    decoder = BatchDecoder(blob, parts)
    decoder.xp = create_namespace(template, document["run_count"])
    if (found := _describe_arrays(decoder.xp)) != document["arrays"]:
        raise InputError(
            f"It holds {document['arrays']} arrays, not {found}. Pass one as like=, for example x0."
        )
    if not isinstance(runs := decoder.decode(document["state"]), BatchRuns):
        raise ValueError("its state is not a batch")
    shape = decoder.xp.run_count, 1, len(runs.domain.lower)
    for array in (runs.best_points, runs.last_means, runs.loop.state.mean):
        if tuple(array.shape) != shape:
            raise ValueError(f"an array has the shape {tuple(array.shape)}, not {shape}")
    return runs


def _describe_arrays(xp: ArrayNamespace) -> str:
    return f"{xp.library.__name__.rpartition('.')[2]} float{xp.bit_count}"
