"""Measures warm-server beside other stores, in one run on the same data. `make bench-peers` runs it."""

import os
import tempfile

# Before CrewAI is imported, so that it calls no one and keeps its files out of the home directory.
_crewai_files = tempfile.TemporaryDirectory()
os.environ.update(
    OTEL_SDK_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_STORAGE_DIR=_crewai_files.name,
    ANONYMIZED_TELEMETRY="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    # NumPy's threads would spin after scoring one search, and take a core from the next.
    OPENBLAS_THREAD_TIMEOUT="4",
)
# With this, LanceDBStorage would take its locks over the network.
os.environ.pop("REDIS_URL", None)
