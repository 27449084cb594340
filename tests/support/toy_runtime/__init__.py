"""A runtime from another package. Its entry point is `toy = toy_runtime:RUNTIME`, in the group nbprofile.runtimes."""

RUNTIME = {"title": "Toy interpreter", "module": "toy_runtime.backend", "formats": ("onnx",)}
