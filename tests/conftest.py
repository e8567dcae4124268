import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real traces, measured runs and tools that is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the real traces and measured runs in ../shared")
    return SHARED


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory, request):
    """No test reads or writes the user's cache or state, or asks a model hub."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    if request.node.get_closest_marker("real_vllm"):
        if not os.environ.get("QUEUECAST_TEST_VLLM"):
            pytest.skip("runs a real vLLM, a large install; set QUEUECAST_TEST_VLLM=1")
        return
    if request.node.get_closest_marker("real_ollama"):
        if not os.environ.get("QUEUECAST_TEST_OLLAMA"):
            pytest.skip("runs a real Ollama; run scripts/install-ollama and set QUEUECAST_TEST_OLLAMA=1")
        return
    if request.node.get_closest_marker("real_ray") and not os.environ.get("QUEUECAST_TEST_RAY"):
        pytest.skip("starts a Ray cluster; run scripts/setup ray and set QUEUECAST_TEST_RAY=1")
    if request.node.get_closest_marker("browser") and not os.environ.get("QUEUECAST_TEST_BROWSER"):
        pytest.skip("drives Chromium; install it and set QUEUECAST_TEST_BROWSER=1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
