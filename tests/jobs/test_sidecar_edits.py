"""A later run updates what we wrote, and never what a person wrote. exiftool plays the photo manager."""

import shutil
from pathlib import Path

import pytest

from support.sidecars import LISTS, exiftool, needs_exiftool, read, row, texts, write

pytestmark = pytest.mark.usefixtures("photos")
PICTURE, SIDECAR = "photos/0.jpg", "photos/0.jpg.xmp"


def tag(*tags, task="tags", **options):
    return write(row(PICTURE, list(tags), task), **options)[0]


def describe(text, results="out.csv", **more):
    return write(row(PICTURE, text, "caption", **more), results=results)[0]


def lists():
    return [texts(SIDECAR, name) for name in LISTS]


def save(properties):
    """Write a sidecar that has no record of ours, as a photo manager or our first release does."""
    Path(SIDECAR).write_text(
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/">'
        f"{properties}</rdf:Description></rdf:RDF></x:xmpmeta>"
    )


def bag(name, *items):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{item}</rdf:li>' for item in items)}</rdf:Bag></{name}>"


def caption(text, language="x-default"):
    return f'<dc:description><rdf:Alt><rdf:li xml:lang="{language}">{text}</rdf:li></rdf:Alt></dc:description>'


def test_a_separator_inside_a_tag_makes_no_level():
    tag("AC/DC", "a|b")
    assert lists() == [["AC/DC", "a|b"], ["AC/DC", "a\N{BROKEN BAR}b"], ["AC\N{DIVISION SLASH}DC", "a|b"]]
    assert not tag("AC/DC", "a|b").is_written
    assert tag().removed_tags == ("AC/DC", "a|b") and lists() == [[], [], []]


def test_a_new_list_holds_all_the_tags_that_it_hides():
    save(bag("dc:subject", "Places", "Coast", "Anna") + bag("lr:hierarchicalSubject", "Places|Coast"))
    assert tag("coast", "boat").tags == ("boat",)
    assert lists() == [["Places", "Coast", "Anna", "boat"], ["Places|Coast", "boat"], ["Places/Coast", "Anna", "boat"]]


def test_only_tags_that_we_added_are_removed():
    save(bag("dc:subject", "Cat"))
    tag("cat", "sofa")
    assert tag("dog").removed_tags == ("sofa",)
    assert lists() == [["Cat", "dog"]] * 3
    assert tag("sofa").tags == ("sofa",)


@pytest.mark.parametrize("other", [{"task": "labels"}, {"results": "other.csv"}, {"results": "photos/out.csv"}])
def test_a_tag_stays_while_another_task_or_results_file_has_it(other):
    tag("cat", "sofa")
    tag("sofa", "dog", **other)
    assert lists() == [["cat", "sofa", "dog"]] * 3
    tag()
    assert lists() == [["sofa", "dog"]] * 3


@pytest.mark.parametrize(("before", "after"), [("out.csv", "out.csv"), ("photos/out.csv", "a/b/out.csv")])
def test_our_tags_are_still_ours_after_the_folder_moves(before, after):
    tag("cat", results=before)
    shutil.move("photos", "a/b")
    write(row("a/b/0.jpg", ["dog"]), results=after)
    assert texts("a/b/0.jpg.xmp", "subject") == ["dog"]


@needs_exiftool
@pytest.mark.parametrize("edit", [["-TagsList-=cat"], ["-Subject-=cat", "-HierarchicalSubject-=cat"]])
def test_a_tag_that_a_person_deleted_in_one_program_stays_deleted(edit):
    tag("cat", "sofa")
    exiftool(*edit, SIDECAR)
    for tags in (["cat", "sofa"], ["sofa"], ["Cat", "sofa"]):
        tag(*tags)
        assert lists() == [["sofa"]] * 3


@needs_exiftool
def test_a_tag_that_a_person_moved_or_added_is_theirs_in_every_list():
    tag("cat")
    exiftool("-HierarchicalSubject=Pets|cat", "-HierarchicalSubject=Anna", SIDECAR)
    tag()
    assert lists() == [["cat", "Anna"], ["Pets|cat", "Anna"], ["Pets/cat", "Anna"]]


def test_our_description_is_replaced_and_removed():
    describe("In this image we can see a cat.")
    assert texts(SIDECAR, "description") == ["A cat."]
    describe("A dog.", results="other.csv")
    tag("dog", results="other.csv")
    assert texts(SIDECAR, "description") == ["A dog."]
    assert describe("", results="other.csv", checked=True).removed_description
    assert texts(SIDECAR, "description") == []


def test_a_corrected_caption_is_written_as_typed_and_outranks_the_model():
    typed = "In this picture, Anna is three."
    write(row(PICTURE, "A child.", "alt-text"), row(PICTURE, typed, "caption", checked=True))
    assert describe("A girl.", results="other.csv").kept_description
    assert texts(SIDECAR, "description") == [typed]
    describe("Anna is four.", checked=True)
    assert texts(SIDECAR, "description") == ["Anna is four."]


@needs_exiftool
@pytest.mark.parametrize("edited", ["A cat, called Tom.", ""])
def test_a_description_that_a_person_edited_or_deleted_stays_so(edited):
    describe("A cat.")
    exiftool(f"-Description={edited}", SIDECAR)
    for text in ("A cat.", "A dog."):
        describe(text)
        assert texts(SIDECAR, "description") == ([edited] if edited else [])


def test_a_caption_in_one_language_gets_none_of_ours_before_it():
    save(caption("Our door", "en-US"))
    change = describe("A door.")
    assert change.kept_description and not change.is_written


def test_a_sidecar_of_the_first_release_loses_only_the_models_own_sentence():
    answer = "In this image we can see a cat."
    save(bag("dc:subject", "cat", "sofa") + caption(answer))
    assert describe("A dog.").kept_description
    write(row(PICTURE, ["cat"]), row(PICTURE, answer, "caption"))
    tag()
    assert lists() == [["cat", "sofa"]] * 3 and texts(SIDECAR, "description") == ["A cat."]


@needs_exiftool
def test_a_new_sidecar_does_not_hide_one_with_the_other_name():
    tag("cat", naming="stem")
    exiftool("-Rating=5", "-HierarchicalSubject+=People|Anna", "photos/0.xmp")
    tag("dog")
    [found] = read(SIDECAR)
    assert (found["Rating"], found["TagsList"]) == (5, ["People/Anna", "dog"])


def test_a_damaged_record_makes_everything_a_persons():
    tag("cat")
    Path(SIDECAR).write_text(Path(SIDECAR).read_text().replace('"sources":[', '"sources":[7,'))
    tag("dog")
    assert lists() == [["cat", "dog"]] * 3
