"""The training code must see and encode an image as the detector does."""

import numpy as np
import pytest

from fruit_perception.crop import SHIPPED_MODELS, load_crop
from fruit_perception.detectors.fruit_net import inputs, outputs
from fruit_perception.detectors.fruit_net.factory import create_fruit_net
from fruit_perception.detectors.fruit_net.method import FruitNetSettings

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from fruit_perception.training.data.samples import Sample, create_empty_sample  # noqa: E402
from fruit_perception.training.fruit_net import export, losses  # noqa: E402
from fruit_perception.training.fruit_net.batches import collate_samples  # noqa: E402
from fruit_perception.training.fruit_net.mining import mine_detections  # noqa: E402
from fruit_perception.training.fruit_net.networks import Networks  # noqa: E402
from fruit_perception.training.fruit_net.optimizer import Optimizer  # noqa: E402
from fruit_perception.util.memory import retain_freed_memory  # noqa: E402
from recipes.fruit_net.sources import render_orchard  # noqa: E402


def test_encode_outlines_is_the_inverse_of_decode_outlines():
    rng = np.random.default_rng(0)
    major = rng.uniform(10, 60, 200)
    axes = np.column_stack([major, major / rng.uniform(1.05, 3, 200)])
    ellipses = np.column_stack([rng.uniform(-20, 220, (200, 2)), axes, rng.uniform(-1.5, 1.5, 200)])
    circles = ellipses[:, :3] + rng.normal(0, 2, (200, 3))
    codes = losses.encode_outlines(torch.tensor(ellipses), torch.tensor(circles)).numpy()
    assert outputs.decode_outlines(codes, circles) == pytest.approx(ellipses)


def test_sample_patches_equals_the_detectors_patches():
    rng = np.random.default_rng(1)
    images = rng.integers(0, 256, (3, 128, 128, 3), np.uint8)
    circles, indices = rng.uniform((45, 45, 6), (80, 80, 24), (12, 3)), np.arange(12) % 3
    tensors = (
        torch.tensor(images).permute(0, 3, 1, 2).float(),
        torch.tensor(indices),
        torch.tensor(circles).float(),
    )
    patches = losses.to_log_brightness(losses.sample_patches(*tensors, inputs.PATCH_SIZE, "bilinear"))
    for patch, index, circle in zip(patches, indices, circles, strict=True):
        (expected,) = inputs.extract_patches([images[index]], circle[None], inputs.PATCH_SIZE)
        assert patch.permute(1, 2, 0).numpy() == pytest.approx(expected, abs=0.06)


def test_losses_and_optimizer_overfit_four_images_from_scratch(tmp_path):
    retain_freed_memory()
    torch.manual_seed(0)
    samples = []
    for source in map(render_orchard, (1, 3, 5, 9)):
        x, y = (source.fruit["ellipse"][0, :2] - 64).clip(0, (384, 256)).astype(int)
        source.fruit["ellipse"][:, :2] -= (x, y)
        window = np.s_[y : y + 128, x : x + 128]
        samples.append(Sample(source.image[window].copy(), source.instance_mask[window].copy(), source.fruit))
    batch, networks = collate_samples(samples), Networks({"apple": "round"})
    optimizer = Optimizer(networks)
    for step in range(80):
        sum(losses.compute_losses(networks, batch, 4, 16).values()).backward()
        optimizer.step(4e-3 * min(1, 2 - step / 40))
    (tmp_path / "m.onnx").write_bytes(export.serialize_model(networks, 0.5))
    detector = create_fruit_net(load_crop("apple"), FruitNetSettings(model=str(tmp_path / "m.onnx")))
    errors = []
    for sample in samples:
        found = np.reshape(
            [detection.ellipse[:3] for detection in detector.detect(sample.image, (4, 50))], (-1, 3)
        )
        for circle in sample.fruit["ellipse"][sample.compute_visibility() > 0.7, :3]:
            errors.append(np.linalg.norm(found - circle, axis=1).min(initial=np.inf) / circle[2])
    assert len(errors) >= 4
    assert np.median(errors) < 0.25


@pytest.mark.parametrize(
    ("is_near_row_complete", "unlabelled_radius", "is_ignored"),
    [(False, 0, True), (True, 0, False), (True, 1000, True)],
)
def test_mine_detections_ignores_fruit_whose_label_may_be_missing(
    is_near_row_complete, unlabelled_radius, is_ignored
):
    labelled = render_orchard(1)
    clearest = labelled.compute_visibility().argmax()
    expected = labelled.fruit["ellipse"][clearest, :3]
    incomplete = Sample(
        labelled.image,
        labelled.instance_mask,
        np.delete(labelled.fruit, clearest),
        unlabelled_radius,
        is_near_row_complete=is_near_row_complete,
    )
    negative = create_empty_sample(labelled.image)
    mine_detections(
        export.read_networks(SHIPPED_MODELS["fruit_net"]).proposal.eval(), [labelled, incomplete, negative], 2
    )
    distance = np.linalg.norm(incomplete.mined[:, :3] - expected, axis=1).min(initial=np.inf) / expected[2]
    assert distance < 0.3 if is_ignored else distance > 0.8
    assert not len(labelled.mined)
    assert len(negative.mined) >= min(10, np.count_nonzero(labelled.compute_visibility() > 0.7))
