"""Stands in for ONNX Runtime's CUDA and TensorRT providers, in a process that has this folder on its PYTHONPATH.

The real runtime computes on the CPU, and its profile is put down to CUDA. The options are checked as theirs are.
"""

from pathlib import Path

import onnxruntime as ort

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
ort.get_available_providers = lambda: [TENSORRT, CUDA, CPU]


class Session(ort.InferenceSession):
    def __init__(self, model, options=None, providers=(CPU,), **more):
        asked = dict((each, {}) if isinstance(each, str) else each for each in providers)
        for key, value in asked.get(TENSORRT, {}).items():
            if key.endswith("_enable") and value not in ("True", "true", "False", "false"):
                raise RuntimeError(f"The value for the key '{key}' should be 'True' or 'False'.")
        if CUDA in asked:
            switch = {"True": "1", "1": "1", "False": "0", "0": "0"}[asked[CUDA].get("use_tf32", "1")]
            asked[CUDA] = {"device_id": "0", **asked[CUDA], "use_tf32": switch}
        self._asked = {**asked, CPU: {}}
        super().__init__(model, options, [CPU], **more)

    def get_providers(self):
        return list(self._asked)

    def get_provider_options(self):
        return self._asked

    def end_profiling(self):
        path = Path(super().end_profiling())
        path.write_text(path.read_text().replace(CPU, CUDA if CUDA in self._asked else CPU))
        return str(path)


ort.InferenceSession = Session
