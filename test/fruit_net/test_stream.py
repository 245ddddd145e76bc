from dataclasses import replace

import cv2
import numpy as np
import pytest

from fruit_perception.config import Settings
from fruit_perception.detectors.contract import Detection, Ellipse
from fruit_perception.detectors.fruit_net import alignment, inputs, stream
from fruit_perception.pipeline import Pipeline
from fruit_perception.simulation import paths, scenes, shots
from fruit_perception.simulation.rig import Rig

FRAME_NS = 33_333_333
RIG = Rig(depth_source="depth")


def create_pipeline(**settings):
    return Pipeline(Settings(depth_source="depth", **settings))


def get_ellipses(result):
    return [detection.ellipse for detection in result.detections]


def process_as_next_frame(first, second, **settings):
    pipeline = create_pipeline(**settings)
    pipeline.process(first)
    return pipeline.process(replace(second, stamp_ns=first.stamp_ns + FRAME_NS))


def compute_distances(result, position):
    return np.linalg.norm(np.reshape([fruit.position for fruit in result.fruits], (-1, 3)) - position, axis=1)


@pytest.fixture(scope="module")
def shot():
    return scenes.still(10, RIG, occluded=0.0, seed=2)


@pytest.mark.parametrize("seed", range(5))
def test_align_templates_recovers_a_translation_under_a_change_of_exposure(shot, seed):
    rng = np.random.default_rng(seed)
    circles, translation = np.array([d.ellipse[:3] for d in shot.detections]), rng.uniform(-20, 20, 2)
    templates = inputs.extract_patches(
        inputs.build_pyramid(shot.frame.image, 3), circles, alignment.TEMPLATE_SIZE
    )
    offsets = (np.indices(templates.shape[1:3]) + 0.5) / alignment.TEMPLATE_SIZE - 0.5
    weights = np.tile(np.hypot(*offsets) * inputs.PATCH_EXTENT < 1, (len(circles), 1, 1)).astype(np.float32)
    moved = cv2.warpAffine(shot.frame.image, np.column_stack([np.eye(2), translation]), (640, 480))
    levels, expected = (
        inputs.build_pyramid(cv2.convertScaleAbs(moved, alpha=0.92), 3),
        circles + np.append(translation, 0),
    )
    guess = expected + rng.uniform(-0.08, 0.08, circles.shape) * circles[:, 2:] * (1, 1, 0)
    aligned, is_unchanged = alignment.align_templates(levels, templates, weights, guess)
    assert is_unchanged.mean() >= 0.8
    assert aligned[is_unchanged] == pytest.approx(expected[is_unchanged], abs=0.6)


def test_stream_reuses_outlines_and_is_as_accurate_as_searching_every_frame():
    sequence = list(shots.film(scenes.in_view(12, RIG, seed=4, sway=0.01), paths.along_row(12), RIG))
    errors, masks = {}, {}
    for interval in (0, 0.25):
        pipeline = create_pipeline(keyframe_interval=interval)
        results = [pipeline.process(shot.frame) for shot in sequence]
        masks[interval] = [id(detection.mask) for result in results for detection in result.detections]
        errors[interval] = [
            compute_distances(result, fruit.position).min()
            for shot, result in zip(sequence, results, strict=True)
            for fruit in shot.truth
            if fruit.visible > 0.6 and fruit.whole_in_frame
        ]
    assert len(set(masks[0])) == len(masks[0])
    assert len(set(masks[0.25])) < 0.5 * len(masks[0.25])
    assert np.median(errors[0.25]) < np.median(errors[0]) + 0.0005
    assert max(errors[0.25]) < 0.008


def test_stream_refines_the_outlines_when_the_camera_approaches(shot):
    zoom = cv2.getRotationMatrix2D((320, 240), 0, 1.045)
    nearer = replace(shot.frame, image=cv2.warpAffine(shot.frame.image, zoom, (640, 480)))
    before, after = create_pipeline().process(shot.frame), process_as_next_frame(shot.frame, nearer)
    radii = [np.median([ellipse.semi_major for ellipse in get_ellipses(each)]) for each in (before, after)]
    assert radii[1] / radii[0] == pytest.approx(1.045, abs=0.025)


def test_stream_drops_a_picked_fruit_in_the_next_frame():
    orchard = scenes.in_view(10, RIG, occluded=0.0, seed=2)
    before = shots.shoot(orchard, paths.in_lane(), RIG)
    for fruit in before.truth[:5]:
        after = shots.shoot(replace(orchard, picked={fruit.index}), paths.in_lane(), RIG)
        result = process_as_next_frame(before.frame, after.frame)
        assert len(result.detections) == len(before.truth) - 1
        assert compute_distances(result, fruit.position).min() > 0.04


def test_stream_removes_a_new_occluder_from_the_mask(shot):
    ellipse, image = max(shot.detections, key=lambda d: d.visible).ellipse, shot.frame.image.copy()
    center = round(ellipse.x + 0.8 * ellipse.semi_major), round(ellipse.y)
    occluder = (
        cv2.circle(np.zeros(image.shape[:2], np.uint8), center, round(0.8 * ellipse.semi_major), 1, -1) > 0
    )
    image[occluder] = (50, 120, 60)
    result = process_as_next_frame(shot.frame, replace(shot.frame, image=image))
    detection = min(
        result.detections, key=lambda d: np.hypot(d.ellipse.x - ellipse.x, d.ellipse.y - ellipse.y)
    )
    assert detection.ellipse[:2] == pytest.approx(ellipse[:2], abs=2)
    assert occluder[detection.window][detection.mask].mean() < 0.08


@pytest.mark.parametrize("rig", [RIG, Rig(400, 300, "depth")])
@pytest.mark.parametrize("first_count", [0, 10])
def test_stream_searches_an_unrelated_frame_in_full(rig, first_count):
    first, second = scenes.still(first_count, RIG, seed=2).frame, scenes.still(7, rig, seed=9).frame
    expected = get_ellipses(create_pipeline().process(second))
    assert len(expected) >= 6
    assert get_ellipses(process_as_next_frame(first, second)) == expected


@pytest.mark.parametrize("elapsed_ns", [-FRAME_NS, 0, 250_000_000])
def test_stream_finds_a_new_fruit_after_the_keyframe_interval_or_a_time_jump(elapsed_ns):
    orchard, pipeline = scenes.in_view(10, RIG, occluded=0.0, seed=2), create_pipeline()
    first = shots.shoot(replace(orchard, picked={0}), paths.in_lane(), RIG).frame
    second = replace(shots.shoot(orchard, paths.in_lane(), RIG).frame, stamp_ns=first.stamp_ns + elapsed_ns)
    assert compute_distances(pipeline.process(first), orchard.fruit.centre[0]).min() > 0.04
    assert compute_distances(pipeline.process(second), orchard.fruit.centre[0]).min() < 0.008


@pytest.mark.parametrize("shift_px", [12, 20, 35, 50, 80])
def test_stream_keeps_the_fruit_after_a_sudden_image_shift(shift_px):
    frame = scenes.still(8, RIG, occluded=0.0, touching=0.0, distance=0.8).frame
    depth = replace(frame.ranging, image=np.roll(frame.ranging.image, shift_px, axis=1))
    shifted = replace(frame, image=np.roll(frame.image, shift_px, axis=1), ranging=depth)
    assert len(process_as_next_frame(shifted, frame).detections) >= 7


def test_stream_follows_a_marginal_detection_only_after_two_keyframes_have_found_it(monkeypatch):
    frame = scenes.still(10, RIG, occluded=0.0, touching=0.0, seed=2).frame
    scores = sorted(detection.score for detection in create_pipeline().process(frame).detections)
    monkeypatch.setattr(stream, "CONFIDENT_SCORE", scores[2])
    pipeline = create_pipeline(keyframe_interval=0.09)
    frames = [replace(frame, stamp_ns=frame.stamp_ns + index * FRAME_NS) for index in range(6)]
    missing_counts = [len(scores) - len(pipeline.process(frame).detections) for frame in frames]
    assert missing_counts == [0, 2, 2, 0, 0, 0]


@pytest.mark.parametrize("is_promoted", [False, True])
def test_stream_does_not_follow_a_weak_detection_that_only_verification_accepts(
    shot, monkeypatch, is_promoted
):
    refine = stream.FruitNet.refine

    def refine_weakly(*arguments):
        return [
            each and replace(each, detection=replace(each.detection, score=0.75), is_promoted=is_promoted)
            for each in refine(*arguments)
        ]

    monkeypatch.setattr(stream.FruitNet, "refine", refine_weakly)
    pipeline = create_pipeline()
    *_, previous, last = (
        pipeline.process(replace(shot.frame, stamp_ns=index * FRAME_NS)) for index in range(5)
    )
    assert last.detections
    assert (last.detections[0].mask is previous.detections[0].mask) != is_promoted


def test_stream_keyframes_of_a_still_view_refine_each_fruit_in_turn(shot):
    pipeline = create_pipeline()
    first, second, *_, last = results = [
        pipeline.process(replace(shot.frame, stamp_ns=index * 10 * FRAME_NS)) for index in range(6)
    ]
    first_masks = {id(detection.mask) for detection in first.detections}
    assert {len(result.detections) for result in results} == {len(first.detections)}
    assert 0.5 < np.mean([id(detection.mask) in first_masks for detection in second.detections]) < 1
    assert not any(id(detection.mask) in first_masks for detection in last.detections)


@pytest.mark.parametrize(("logit_gain", "expected_count"), [(0.1, 0), (1.0, 8)])
def test_stream_refines_a_rejected_candidate_again_once_its_proposal_improves(
    shot, monkeypatch, logit_gain, expected_count
):
    propose, refine, counts = stream.FruitNet.propose, stream.FruitNet.refine, []
    false_circles = np.column_stack([40.0 + 70 * np.arange(8), np.full(8, -60.0), np.full(8, 20.0)])

    def propose_with_false_candidates(*arguments):
        circles, logits = propose(*arguments)
        false_logits = np.full(8, -5 + logit_gain * len(counts))
        return stream.Proposals(np.vstack([circles, false_circles]), np.append(logits, false_logits))

    def count_false_candidates(network, levels, circles, *arguments):
        counts.append(np.count_nonzero(circles[:, 1] < 0))
        return refine(network, levels, circles, *arguments)

    monkeypatch.setattr(stream.FruitNet, "propose", propose_with_false_candidates)
    monkeypatch.setattr(stream.FruitNet, "refine", count_false_candidates)
    monkeypatch.setattr(stream, "REFRESH_FRACTION", 0)
    pipeline = create_pipeline()
    for index in range(2):
        pipeline.process(replace(shot.frame, stamp_ns=index * 10 * FRAME_NS))
    assert counts == [8, expected_count]


@pytest.mark.parametrize("seed", range(20))
def test_translate_detection_clips_the_mask_to_the_image(seed):
    rng = np.random.default_rng(seed)
    mask = np.hypot(*(np.indices((21, 21)) - 10)) <= 10
    detection, (dx, dy) = Detection(mask, 5, 5, Ellipse(15, 15, 10, 10, 0), 0.9), rng.integers(-28, 29, 2)
    canvas = np.zeros((130, 130), bool)
    canvas[55 + dy : 76 + dy, 55 + dx : 76 + dx] = mask
    expected, actual = canvas[50:80, 50:80], np.zeros((30, 30), bool)
    if moved := stream._translate_detection(detection, float(dx), float(dy), (30, 30, 3)):
        actual[moved.window] = moved.mask
        assert (actual == expected).all()
        assert moved.box == cv2.boundingRect(actual.astype(np.uint8))
    assert (moved is None) == (expected.sum() < 0.2 * np.pi * 100)
