"""The variables that switch off the telemetry of runtimes. They are read when a runtime is imported."""

SWITCHES = ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")
