"""Every pytest run of every user loads the plugin, so it must load nothing heavy."""

HEAVY = (
    "anthropic",
    "httpx",
    "httpx2",
    "pydantic",
    "vcr",
    "hypothesis",
    "websockets",
    "jinja2",
    "syrupy",
    "anyio",
    "yaml",
)


def test_an_unused_plugin_imports_nothing_heavy(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(f"""
        import sys
        def pytest_unconfigure():
            print("loaded:", [name for name in {(*HEAVY, "pytest_graphmind")} if name in sys.modules])
    """)
    pytester.makepyfile("def test_nothing(): pass")
    result = pytester.runpytest_subprocess("-p", "pytest_graphmind.plugin")
    result.assert_outcomes(passed=1)
    assert "loaded: ['pytest_graphmind']" in result.outlines
