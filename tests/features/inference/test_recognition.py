import numpy as np
from synthetic_images import make_scene, make_street_scene

from eigenlens import Detector, Recognizer
from eigenlens.features import choices
from eigenlens.features.inference import weights
from eigenlens.features.inference.encoder import ImageEncoder
from eigenlens.features.inference.text import TextEncoder
from eigenlens.recognition import model_selection


def test_zero_shot_classes_match_text_embeddings(models, cli, tmp_path):
    names, images = ["a heron", "brown_fox", "red car"], [make_scene(seed) for seed in range(6)]
    class_arguments = (argument for name in names for argument in ("--class", name))
    cli("train", *class_arguments, "--model", models / "siglip", "--device", "cpu", "-o", tmp_path / "m")
    text_encoder = TextEncoder(weights.find_weights(str(models / "siglip")))
    prompts = np.array([text_encoder.embed_text(f"a photo of {name}.") for name in ("a heron", "brown fox", "red car")])
    cosines = ImageEncoder(models / "siglip", device="cpu").embed_images(images) @ prompts.T
    recognizer = Recognizer.load(tmp_path / "m", device="cpu")
    assert recognizer.predict(images).tolist() == [names[best] for best in cosines.argmax(axis=1)]
    np.testing.assert_allclose(recognizer.recognize(images[0]).similarity, cosines[0].max(), atol=0.01)


def test_train_falls_back_to_a_cached_model_with_higher_accuracy(models, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(choices.DEFAULT_MODELS, "neural", str(models / "dinov2"))
    monkeypatch.setattr(weights, "is_cached", lambda model, *_: model == str(models / "dinov2"))
    monkeypatch.setattr(model_selection, "POOR_ACCURACY", 1.01)
    images = [make_scene(seed) for seed in range(60)]
    embeddings = ImageEncoder(models / "dinov2", device="cpu").embed_images(images)
    order = np.argsort(np.linalg.svd(embeddings - embeddings.mean(axis=0))[0][:, 0])
    for label, chosen in (("low", order[:12]), ("high", order[-12:])):  # only this model separates them
        (tmp_path / "train" / label).mkdir(parents=True)
        for seed in chosen:
            images[seed].convert("RGB").save(tmp_path / "train" / label / f"{seed}.png")
    arguments = "train", tmp_path / "train", "-o", tmp_path / "m", "--device", "cpu", "--json", "--force"
    [visual_report], [chosen] = cli(*arguments, "--features", "visual").objects, cli(*arguments).objects
    assert (visual_report["features"], chosen["features"]) == ("visual", "neural")
    assert chosen["held_out"]["accuracy"] > visual_report["held_out"]["accuracy"]


def test_detector_with_pretrained_model_survives_save_and_load(models, tmp_path):
    detector = Detector("neural", model=str(models / "dinov2"), device="cpu").fit(
        *zip(*map(make_street_scene, range(4)), strict=True)
    )
    detector.save(tmp_path / "m")
    image, _, labels = make_street_scene(1)
    assert Detector.load(tmp_path / "m", device="cpu").detect(image) == detector.detect(image)
    assert {detection.label for detection in detector.detect(image)} == set(labels)
