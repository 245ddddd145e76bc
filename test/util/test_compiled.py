import subprocess
import sys


def test_kernel_cache_is_invalidated_by_change_in_imported_kernel(tmp_path):
    header = "from fruit_perception.util.compiled import kernel\n"
    (tmp_path / "caller.py").write_text(
        f"{header}from callee import inner\n@kernel\ndef outer(): return inner()\n"
    )
    for value in ("1", "22"):
        (tmp_path / "callee.py").write_text(f"{header}@kernel\ndef inner(): return {value}\n")
        script = "import caller; print(caller.outer())"
        assert (
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == value
        )
