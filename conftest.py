"""Keeps every test away from real credentials, real hosts and a real debugger."""

import os
import socket
import subprocess

import pytest

from pytest_graphmind._base import switches

pytest_plugins = ["pytester"]

_PRIVATE = ("ANTHROPIC_", "GRAPHMIND", "AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "CLOUDSDK_", "AZURE_", "OPENAI_")
_TRACERS = ("LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OTEL_")


def pytest_configure(config):
    """Points the debugger's address at a port that we hold and never listen on, for the whole run.

    The default is replaced too, for a test that clears its environment, and so is a child's own `env=`.
    To step through one of these tests, name your debugger: `--graphmind-attach -o graphmind_url=ws://...`.
    """
    dead_end, patch, start = socket.socket(), pytest.MonkeyPatch(), subprocess.Popen.__init__
    config.add_cleanup(dead_end.close)
    config.add_cleanup(patch.undo)
    dead_end.bind(("127.0.0.1", 0))
    url = f"ws://127.0.0.1:{dead_end.getsockname()[1]}/ingest"

    def start_child(self, *args, env=None, **options):
        env = os.environ if env is None else env
        start(self, *args, env={**env, "GRAPHMIND_URL": env.get("GRAPHMIND_URL") or url}, **options)

    patch.setenv("GRAPHMIND_URL", url)
    for name in ("LOCAL_MODEL_COST_MAP", "LOCAL_ANTHROPIC_BETA_HEADERS", "OFFLINE_MODE"):
        patch.setenv(f"LITELLM_{name}", "True")  # It downloads nothing.
    # LiteLLM installs this library, and freezegun sets off its lazy imports, of which one would dial the hub.
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setenv("PYTEST_ADDOPTS", "-p no:huggingface_hub -p no:langsmith_plugin")
    patch.setenv("LITELLM_MODE", "PRODUCTION")  # It reads no .env file.
    patch.setattr(switches, "DEFAULT_URL", url)
    patch.setattr(subprocess.Popen, "__init__", start_child)


@pytest.fixture(scope="session")
def _empty_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("no-credentials")


@pytest.fixture(autouse=True)
def _no_credentials(request, monkeypatch, _empty_folder):
    recording = request.config.getoption("graphmind_record", False) or request.config.getoption(
        "graphmind_rerecord", False
    )
    if recording and request.path.parent.name == "example":
        return  # Someone is re-recording the example with their own key.
    for name in set(os.environ) - {"GRAPHMIND_URL"}:
        if name.startswith(_PRIVATE + _TRACERS) or name in switches.STAGES or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("HOME", str(_empty_folder))  # The SDK looks for credential profiles there.
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(_empty_folder / "none"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(_empty_folder / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
