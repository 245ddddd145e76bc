import pytest

from fruit_perception.harvest.time_jumps import StampStatus, TimeJumpDetector

SYMBOLS = {StampStatus.IN_ORDER: ".", StampStatus.CAMERA_BEHIND: "b", StampStatus.TIME_JUMP: "J"}


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        pytest.param("a9 a1 a2", ".J.", id="one camera"),
        pytest.param("a9 b9 a1 b1 a2 b2", "..bJ..", id="looped bag"),
        pytest.param("a9 b8 a1 b9 a2 b1 a3", "..b.bJ.", id="looped bag with a late camera"),
        pytest.param("a9 b9 a1 b10 a2 b11 a3 b12 a4 b13", "..b.b.b.b.", id="one camera's clock is reset"),
        pytest.param("a9 b9 a8 b10 a10 b11", "..b...", id="one camera's clock steps back briefly"),
        pytest.param("a9 b9 a1 a2 a3 a4", "..bbJ.", id="the other camera stops at the jump"),
        pytest.param("b1 a9 a1 a2", "..J.", id="the other camera stopped earlier"),
        pytest.param("a9 b2 a10 b3 b3", ".....", id="different latencies"),
    ],
)
def test_time_jump_detector_needs_all_active_cameras(frames, expected):
    detector = TimeJumpDetector()
    statuses = [detector.check_stamp(frame[0], int(frame[1:]) * 10**9) for frame in frames.split()]
    assert "".join(SYMBOLS[status] for status in statuses) == expected
