"""What OpenVINO's benchmark_app writes, in Python and C++."""
