"""Opens a fruit_net model of any format version."""

from dataclasses import replace

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.onnx_session import open_session
from fruit_perception.detectors.contract import Detector, resolve_model_path
from fruit_perception.detectors.fruit_net.cascade import CascadeDetector
from fruit_perception.detectors.fruit_net.features import FeatureExtractor
from fruit_perception.detectors.fruit_net.method import FruitNetSettings
from fruit_perception.detectors.fruit_net.model_file import read_metadata
from fruit_perception.detectors.fruit_net.stream import StreamingFruitNet
from fruit_perception.detectors.fruit_net.verification import Verifier
from fruit_perception.util.threads import resolve_thread_count


def create_fruit_net(crop: Crop, settings: FruitNetSettings) -> Detector:
    """Load the crop's or the user's model, and return the detector for its format version."""
    path = resolve_model_path("fruit_net", crop, settings)
    proposal = open_session(path, settings)
    metadata = read_metadata(path, proposal)
    metadata = replace(metadata, threshold=settings.min_score or metadata.threshold)
    # Patch layers are too small to split over cores, so each core runs its own batches.
    single_threaded = settings.model_copy(update={"threads": 1})
    sessions = {
        name: open_session(path, single_threaded, graph)
        for name, graph in metadata.graphs.items()
        if settings.verify_candidates or name != "verification"
    }
    if metadata.version == 1:
        finder = open_session(path, single_threaded)
        return CascadeDetector(
            crop, resolve_thread_count(settings.threads), metadata.threshold, finder, **sessions
        )
    classifier = sessions.get("verification")
    verifier = Verifier(FeatureExtractor(single_threaded), classifier) if classifier else None
    return StreamingFruitNet(crop, settings, metadata, proposal, sessions["refinement"], verifier)
