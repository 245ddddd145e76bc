from fruit_perception.util.compiled import kernel


def test_kernel_runs_without_writable_cache_directory(caplog):
    namespace = {}
    exec(compile("def double(x): return 2 * x", "/no/such/directory/source.py", "exec"), namespace)
    assert kernel(namespace["double"])(21) == 42
    assert "NUMBA_CACHE_DIR" in caplog.text
