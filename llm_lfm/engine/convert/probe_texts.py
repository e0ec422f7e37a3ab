"""The questions and answers on which the converter measures a decoder."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Exchange:
    question: str  # About a picture. It is empty if the exchange has none.
    text_question: str  # For a model that cannot see the picture.
    answer: str


# This exchange and its picture set the scales, so a change to either changes every converted model.
BALANCING = Exchange(
    "Describe this picture, and read any text in it.",
    "Describe a picture of two shapes above a bakery receipt.",
    "The picture shows a blue triangle and a yellow circle on a blurred, colourful background. Below them is a white "
    'receipt from "Corner Bakery". It lists a rye loaf at 4.20 and a coffee at 2.75, so the total is 6.95. '
    'As JSON: {"shop": "Corner Bakery", "items": ["rye loaf", "coffee"], "total": 6.95}',
)
# With that exchange, these give the samples for rounding a decoder's weights. Most answers are short, because scoring
# depends on an answer's first tokens. Those with a question about a picture get the quarters of that picture in turn.
SAMPLING = (
    Exchange("What can you see here?", "What grows behind a house?", "A garden."),
    Exchange("Which shapes are there?", "Which shapes have no corners?", "A circle."),
    Exchange("How many words are printed?", "How many lives has a cat?", "Nine."),
    Exchange("Give a title.", "Give a title for a poem.", "Evening light"),
    Exchange("Is it dark?", "Is noon dark?", "No."),
    Exchange("Say what it is.", "Say what a kite is.", "A toy."),
    Exchange("Where was this taken?", "Where do people camp?", "Outdoors."),
    Exchange("Which object is largest?", "Which is larger, a ball or a pea?", "Ball."),
    Exchange("", "Is a tomato a fruit? Give a very brief answer.", "Yes, it is."),
    Exchange(
        "",
        "Name the animal, and answer with one of: bird, cat, horse. It has feathers.",
        "Bird. A photo of one would show its wings, two thin legs and a beak, perhaps on a branch in a garden.",
    ),
    Exchange(
        "",
        "When was invoice 2087 paid, and by whom?",
        "Northfield Supplies received $1,340.00 on 5 June 2019, by bank transfer.",
    ),
)
# These are about the first of the probe pictures, in order.
JUDGING = (
    Exchange(
        "What kind of place is this?",
        "What might a meadow look like in summer?",
        "It is open country in daylight. Dense green bushes cover the ground, and low hills rise in the distance under "
        "a clear, pale sky. There are no people, roads or buildings, so it may be part of a nature reserve.",
    ),
    Exchange(
        "Extract the company, date and amounts.",
        "Invent a hardware store's bill, with its company, date and amounts.",
        '{"company": "HARBOUR HARDWARE LTD", "address": "14 Quay Street", "date": "09/03/2021", "subtotal": 18.55, '
        '"tax": 1.11, "paid_in_cash": true}',
    ),
)
