"""Keeps every test away from real credentials and real hosts."""

import os

import pytest

pytest_plugins = ["pytester"]

_PRIVATE = ("ANTHROPIC_", "GRAPHMIND", "AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "CLOUDSDK_", "AZURE_", "OPENAI_")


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
    for name in list(os.environ):
        if name.startswith(_PRIVATE) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(_empty_folder))  # The SDK looks for credential profiles there.
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(_empty_folder / "none"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(_empty_folder / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
