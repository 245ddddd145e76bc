"""The sandbox's DDS configuration."""

import re
from pathlib import Path
from xml.etree import ElementTree

from fruit_perception.testing.sandbox import Sandbox, create_shm_profile


def test_create_shm_profile_enables_no_network_transport():
    transports = ElementTree.fromstring(create_shm_profile()).findall(".//{*}userTransports/*")
    assert [transport.text for transport in transports] == ["large_shm"]


def test_sandbox_enlarges_own_shm_segment_and_does_not_export_profile(monkeypatch, capfd):
    monkeypatch.setenv("FASTDDS_DEFAULT_PROFILES_FILE", "/no/such/profile.xml")
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "/no/such/profile.xml")
    with Sandbox() as sandbox:
        mappings = re.findall(r"^(\w+)-(\w+) .*/dev/shm/fast", Path("/proc/self/maps").read_text(), re.M)
        assert max(int(end, 16) - int(start, 16) for start, end in mappings) >= 32 * 2**20
        assert [name for name in sandbox.environment if name.endswith("_PROFILES_FILE")] == []
    assert "PROFILES_FILE" not in capfd.readouterr().err
