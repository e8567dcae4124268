import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
ON_REQUEST = {
    "real_vllm": ("QUEUECAST_TEST_VLLM", "runs a real vLLM, a large install;"),
    "real_ollama": ("QUEUECAST_TEST_OLLAMA", "runs a real Ollama; run scripts/install-ollama and"),
    "real_ray": ("QUEUECAST_TEST_RAY", "starts a Ray cluster; run scripts/setup ray and"),
    "browser": ("QUEUECAST_TEST_BROWSER", "drives Chromium; run scripts/install-chromium and"),
    "release": ("QUEUECAST_TEST_RELEASE", "installs the package afresh; run scripts/install-chromium and"),
}


@pytest.fixture(scope="session")
def shared():
    """The folder of real traces, measured runs and tools that is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the real traces and measured runs in ../shared")
    return SHARED


def pytest_runtest_setup(item):
    for marker, (variable, reason) in ON_REQUEST.items():
        if item.get_closest_marker(marker) and not os.environ.get(variable):
            pytest.skip(f"{reason} set {variable}=1")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory, request):
    """No test touches the user's state. Only real servers, which are installed there, use the cache or a model hub."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    if not any(map(request.node.get_closest_marker, ("real_vllm", "real_ollama"))):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
