"""vLLM's real compile stack, with its own caches. ``tox -e vllm`` installs it."""

import importlib.util
import json

import pytest

from support import processes

pytestmark = [
    pytest.mark.fresh,
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM"),
]


def serve(cache, *arguments, timed=True, **variables):
    """Returns the rows, the number of compiled artifacts, and our warnings."""
    done = processes.run(
        *(processes.TESTS / "scenarios" / "jobs" / "under_vllm.py", *arguments),
        on=False,
        from_scratch=True,
        warns=True,
        COMPAT_NVTX_TIMING=str(int(timed)),
        VLLM_CACHE_ROOT=str(cache),
        VLLM_TARGET_DEVICE="cpu",
        VLLM_NO_USAGE_STATS="1",
        **variables,
    )
    rows, artifacts = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("[{")))
    return rows, artifacts, processes.warnings_in(done)


def counts(rows):
    return {path: count for path, (count, _) in rows.items()}


def test_ranges_appear_whatever_is_in_the_cache_and_equal_pieces_are_compiled_once(tmp_path):
    assert serve(tmp_path, 6, timed=False) == ({}, 3, [])
    by_hand = {f"block {index}{inner}": 1 for index in range(6) for inner in ("", "/attention")}
    for compiled in (3, 0):
        rows, artifacts, warnings = serve(tmp_path, 6)
        assert (counts(rows), artifacts, warnings) == (by_hand, compiled, [])
        # The op at which vLLM splits the graph runs between the compiled pieces, and sleeps that long.
        assert all(total_ms >= 50 for _, total_ms in rows.values())
    rows, artifacts, warnings = serve(tmp_path, 6, "before")
    assert (len(rows), artifacts, warnings) == (1 + 6 * 5, 3, [])
    assert counts(rows)["blocks/blocks.4/block 4/attention/blocks.4.query"] == 1
    assert serve(tmp_path, 6, timed=False) == ({}, 0, [])


def test_a_stale_function_that_no_key_keeps_out_gets_a_warning(tmp_path):
    serve(tmp_path, 2, timed=False, VLLM_USE_MEGA_AOT_ARTIFACT="0")
    rows, _, (warning,) = serve(tmp_path, 2, VLLM_USE_MEGA_AOT_ARTIFACT="0")
    assert rows == {} and "while ranges were off" in warning


def test_modules_that_are_annotated_too_late_get_a_warning(tmp_path):
    *_, (warning,) = serve(tmp_path, 2, "after")
    assert "annotate them before" in warning
