import pytest

from lfm_tasks.presets import AltText, Caption


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("In this image we can see a dragonfly on the leaf.", "A dragonfly on the leaf."),
        ("In this picture, I can see that two dogs are playing.", "Two dogs are playing."),
        ("In this image there is a table.", "A table."),
        ("In this image we can see there are boats.", "Boats."),
        ("In the center of the image we can see a bird.", "A bird."),
        ("In this image in the foreground there is a bus.", "A bus."),
        ("In this photo, a man rides a horse.", "A man rides a horse."),
        ("In this picture a man rides a horse.", "A man rides a horse."),
        ("Here we can see a tent.", "A tent."),
        ("This image consists of a cake.", "A cake."),
        ("The photograph captures a sunset.", "A sunset."),
        ("The image is a close-up of a bee.", "A close-up of a bee."),
        ("The image shows a picture of a cat.", "A cat."),
        ("This is a photo of Paris.", "Paris."),
        ("This is a black and white image. In this image we can see a car.", "A black and white image. A car."),
        ("I can see a cup and I can also see a spoon.", "A cup and a spoon."),
        ("In this image I can see a table and on it I can see plates.", "A table and on it, plates."),
        ("In this image, we can see a boat, we can see the sky.", "A boat, the sky."),
        ("A cow. In the background of the image we can see trees.", "A cow. In the background, trees."),
        ("The image depicts a barn.\n\nWe can also see a fence.", "A barn.\n\nA fence."),
    ],
)
def test_a_caption_says_only_what_is_in_the_picture(raw, expected):
    assert Caption().parse(raw) == expected
    assert AltText().parse(raw) == " ".join(expected.split())


@pytest.mark.parametrize(
    "text",
    [
        "The picture frame holds a drawing.",
        "In the photo booth, two friends laugh.",
        "A picture hangs above the sofa.",
        "The image is blurry.",
        "A balcony where you can see the sea.",
        'A sign that says "we can see you".',
        "iPhone on a desk, 1.5 m from the wall.",
        "Auf diesem Bild sieht man einen Hund.",
    ],
)
def test_a_caption_without_a_preamble_is_not_changed(text):
    assert Caption().parse(text) == text
