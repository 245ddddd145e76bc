"""Fits candidate outlines to the CRF's fruit labels, at the resolution of the source image."""

import cv2
import numpy as np
from scipy.special import logit

from fruit_perception.crop import Crop
from fruit_perception.detectors.common.blob_candidates import find_blob_candidates
from fruit_perception.detectors.common.circle_candidates import (
    compensate_occlusion_bias,
    fit_boundary_circles,
)
from fruit_perception.detectors.common.classifier import (
    add_context_features,
    load_weights,
    predict_probabilities,
)
from fruit_perception.detectors.common.cleanup import Components, compute_min_area, find_contours
from fruit_perception.detectors.common.features import OUTLINE_FEATURE_NAMES, compute_outline_features
from fruit_perception.detectors.common.instances import extract_components
from fruit_perception.detectors.fslic_crf.crf import Labelling
from fruit_perception.detectors.fslic_crf.splitting import compute_split_mask
from fruit_perception.util.compiled import to_read_only


def _extract_fruit_components(labelling: Labelling, size: tuple[int, int], min_radius: float) -> Components:
    """Resize the fruit mask to `size` (width, height). Split it by watershed, and also along strong edges.

    A strong edge may be that of a shadow, so both results are kept for the outline classifier to select from.
    """
    mask = cv2.resize((255 * labelling.fruit_mask.view(np.uint8)).take(labelling.graph.labels), size) > 127
    components = extract_components(mask, min_radius)
    split_lines = cv2.resize(compute_split_mask(labelling), size, interpolation=cv2.INTER_NEAREST)
    edge_contours = find_contours(components.mask * (split_lines == 0), compute_min_area(min_radius))
    contours_by_box = {cv2.boundingRect(contour): contour for contour in edge_contours + components.contours}
    return Components(components.mask, list(contours_by_box.values()))


def propose_outlines(
    image: np.ndarray, labelling: Labelling, radii: tuple[float, float], crop: Crop
) -> np.ndarray:
    """Return a row for each outline within `radii` pixels in an (H, W, 3) BGR `image`.

    The columns are the five fields of an `Ellipse`, the edge support, and `OUTLINE_FEATURE_NAMES`.
    """
    image = to_read_only(image)
    components = _extract_fruit_components(labelling, (image.shape[1], image.shape[0]), radii[0])
    if crop.is_spherical:
        circles = fit_boundary_circles(image, components, radii)
        fits = [(compensate_occlusion_bias(circle), circle.edge_support) for circle in circles]
    else:
        fits = [(blob.ellipse, blob.score) for blob in find_blob_candidates(image, [components], crop.colour)]
    rows = [(*ellipse, support) for ellipse, support in fits if radii[0] <= ellipse.semi_minor <= radii[1]]
    if not rows:
        return np.zeros((0, 6 + len(OUTLINE_FEATURE_NAMES)))
    features = compute_outline_features(image, crop.colour, [(row[:5], components.mask) for row in rows])
    return np.column_stack([rows, *(features[name] for name in OUTLINE_FEATURE_NAMES)])


def predict_circle_log_odds(image: np.ndarray, outlines: np.ndarray, crop: Crop) -> np.ndarray | None:
    """Return the (k,) log odds that the shared circle classifier gives the rows of `propose_outlines`.

    That classifier adds the rejection of bark, so the result is None for a crop that does not use it.
    """
    if not (crop.is_spherical and crop.reject_bark):
        return None
    features = dict(zip(("edge_support", *OUTLINE_FEATURE_NAMES), outlines[:, 5:].T, strict=True))
    features = add_context_features(image, outlines[:, :5], features)
    return logit(predict_probabilities(features, load_weights("mask_circle"))[0].clip(1e-3, 1 - 1e-3))
