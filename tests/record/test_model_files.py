"""A run knows whether its model is still the one that it measured."""

import os
import shutil

import pytest

from nbprofile import Error, Run
from nbprofile.dispatch.model_files import check_unchanged
from tests.support import models
from tests.support.records import record
from tests.support.running import quick


def test_weights_that_were_overwritten_are_noticed_and_an_equal_copy_is_not(tmp_path):
    path = models.with_external_data(models.cnn(), tmp_path / "cnn.onnx")
    run = quick(path, runtime="onnxruntime")
    (weights,) = set(tmp_path.iterdir()) - {path}
    content, status = weights.read_bytes(), weights.stat()
    weights.write_bytes(content)
    check_unchanged(run._record)
    weights.write_bytes(content[::-1])
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(Error, match=f"{weights.name} has changed since run {run.id}"):
        check_unchanged(run._record)


def test_a_run_without_digests_goes_by_the_files_time(cnn, tmp_path):
    path = shutil.copy(cnn, tmp_path / "cnn.onnx")
    run = Run({**record([1.0]), "reference": str(path), "created": "2020-01-01T00:00:00+00:00"})
    with pytest.raises(Error, match="has changed"):
        check_unchanged(run._record)
    os.utime(path, (0, 0))
    check_unchanged(run._record)
    path.unlink()
    with pytest.raises(Error, match="moved or deleted"):
        check_unchanged(run._record)
