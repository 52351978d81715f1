import pytest
from synthetic_images import make_scene

from eigenlens import Recognizer
from eigenlens.recognition import model_selection
from eigenlens.recognition.model_selection import summarize_held_out, train_with_fallback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learnable_features", "installed_features", "is_replaced", "expected_fallbacks"),
    [
        ("visual", "pixels", False, []),
        ("pixels", None, False, []),
        ("pixels", "pixels", True, ["pixels"]),
        (None, "visual", False, ["visual"]),  # equal accuracy
    ],
)
def test_fallback_is_tried_if_accuracy_is_poor_and_kept_if_better(
    monkeypatch, learnable_features, installed_features, is_replaced, expected_fallbacks
):
    monkeypatch.setattr(model_selection, "find_cached_features", lambda: installed_features)
    fallbacks = []

    def fit(recognizer):
        """Fit on rotated views of two subjects, whose labels are correct only for `learnable_features`."""
        images = [make_scene(subject, (64, 64)).rotate(angle) for subject in range(2) for angle in range(0, 48, 8)]
        is_learnable = recognizer.features == learnable_features
        return recognizer.fit(images, [index // 6 if is_learnable else index % 2 for index in range(12)])

    recognizer = Recognizer()
    selected = train_with_fallback(recognizer, fit, lambda _, features: fallbacks.append(features))
    assert (selected is not recognizer, fallbacks) == (is_replaced, expected_fallbacks)


def test_held_out_summary_is_available_only_after_fitting(trained, tmp_path):
    summary = summarize_held_out(trained)
    assert (summary["accuracy"], summary["weak"], summary["poor"]) == (1, [], False)
    trained.save(tmp_path / "model")
    assert summarize_held_out(Recognizer.load(tmp_path / "model")) is None
