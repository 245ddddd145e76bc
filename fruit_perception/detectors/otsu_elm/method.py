"""The registry entry of otsu_elm."""

from fruit_perception.detectors.method import Method

METHOD = Method(
    "fruit_perception.detectors.otsu_elm.detector:OtsuElm",
    online_trainer="fruit_perception.lighting.retraining:Retrainer",
)
