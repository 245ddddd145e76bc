import json

import pytest

from fruit_perception.detectors.common.classifier import load_weights
from fruit_perception.errors import InputError


def test_load_weights_rejects_newer_format(tmp_path):
    path = tmp_path / "weights.json"
    path.write_text(json.dumps({"version": 2, "weights": {}}))
    with pytest.raises(InputError, match="upgrade"):
        load_weights("blob", path)
