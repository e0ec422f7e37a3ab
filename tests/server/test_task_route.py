"""/v1/tasks."""

import pytest

from lfm_tasks import run_folder
from lfm_tasks.presets import Classify
from support.documents import pdf_of_rows
from support.serving import eventually


def upload(server, task, content, name="circle.jpg", **fields):
    return server.http.post(f"/v1/tasks/{task}", files={"file": (name, content)}, data={"model": "smolvlm"} | fields)


@pytest.mark.parametrize("labels", ["circle, square", '["circle", "square"]', ["circle", "square"]])
def test_a_row_is_that_of_a_folder_job(server, engine, circle, tmp_path, labels):
    (path := tmp_path / "circle.jpg").write_bytes(circle)
    own = []
    run_folder(Classify(["circle", "square"]), engine, path, on_row=own.append, max_image_tokens=64)
    [row] = upload(server, "classify", circle, model="tiny", labels=labels, max_image_tokens="64").json()["rows"]
    same = ("value", "probabilities", "task", "sha256", "width")
    assert [row[key] for key in same] == [own[0][key] for key in same]
    assert row["file"] == "circle.jpg" and "llm-lfm-" not in str(row)


def test_a_pdf_has_a_row_for_each_page_with_evidence(server):
    pdf = pdf_of_rows(*(["Nordlicht GmbH", "Date | 2024-05-03", f"Total | {total}"] for total in ("12.50", "7.25")))
    rows = upload(server, "receipt", pdf, "../../bills").json()["rows"]
    assert [(row["page"], row["value"]["total"]) for row in rows] == [(1, "12.50"), (2, "7.25")]
    assert rows[1]["evidence"]["total"]["page"] == 2 and rows[1]["confidence"] == min(rows[1]["probabilities"].values())


def test_the_users_own_task_is_served_by_its_name(server, circle):
    assert upload(server, "colours", circle).json()["rows"][0]["value"] == "red"
    listed = {task["id"]: task["parameters"] for task in server.http.get("/v1/tasks").json()["data"]}
    assert listed["colours"] == [] and "labels" in listed["classify"] and "examples" not in listed["classify"]


def test_nothing_in_a_request_names_a_file(server, circle, tmp_path):
    (tmp_path / "task.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "labels.txt").write_text("secret\nprivate\n")
    assert upload(server, f"{tmp_path / 'task.py'}:Task", circle).status_code == 404
    assert not (tmp_path / "ran").exists()
    refused = upload(server, "classify", circle, examples=str(tmp_path))
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "examples")
    for fields in ({"labels": str(tmp_path / "labels.txt")}, {"labels": "a,b", "out": str(tmp_path / "rows.jsonl")}):
        reply = upload(server, "classify", circle, model="tiny", **fields)
        assert reply.status_code == 400 and "secret" not in reply.text


@pytest.mark.parametrize(
    ("content", "fields", "cause"),
    [
        (b"plain words", {}, "notes.txt"),
        (pdf_of_rows(*[["Page"]] * 101), {}, "100"),
        (None, {"lenght": "long"}, "lenght"),
        (None, {"temperature": "warm"}, "temperature must be a number"),
        (None, {"length": ["long", "short"]}, "twice"),
    ],
    ids=["text", "pages", "misspelt", "number", "twice"],
)
def test_a_bad_upload_is_refused(server, circle, content, fields, cause):
    reply = upload(server, "caption", content or circle, "notes.txt", **fields)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


def test_a_body_that_is_no_form_gets_advice(server, circle):
    reply = server.http.post("/v1/tasks/caption", content=circle)
    assert reply.status_code == 400 and "curl -F" in reply.text


def test_options_are_given_as_fields(server, circle):
    assert upload(server, "caption", circle, model="tiny", logprobs="False", max_tokens="2").status_code == 200
    assert "curl -F labels=VALUE" in upload(server, "classify", circle).text
    reply = upload(server, "colours?temperature=1", circle)
    assert reply.status_code == 400 and "field of the form" in reply.text


def test_a_broken_form_gets_only_its_one_line_in_the_log(server):
    before, headers = server.log(), {"content-type": "multipart/form-data; boundary=x"}
    assert server.http.post("/v1/tasks/caption", content=b"Private\r\n", headers=headers).status_code == 400
    eventually(lambda: "invalid_form" in server.log().removeprefix(before))
    assert all(line[:4].isdigit() for line in server.log().removeprefix(before).splitlines())
