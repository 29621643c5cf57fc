"""The gallery of finds, and its thumbnails."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image

from cod_jax.inference import gallery
from cod_jax.inference.findings import Find, Finding
from cod_jax.inference.objects import Detection, FoundObject
from cod_jax.inference.thumbnails import sizes_of, thumbnail
from tests.browser import needs_browser, probed

HOSTILE = 'javascript:</script><img src=x onerror="alert(1)"> {{7*7}} #é.jpg'
PROBE = """<meta charset="utf-8"><iframe src="page.html" width="320" height="600"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, at = id => page.getElementById(id), states = [];
  const look = () => states.push({
    count: at("count").innerText,
    cards: [...page.querySelectorAll("#cards a")].map(card => card.innerText.split(/\\n+/)),
    links: [...page.querySelectorAll("#cards a")].map(card => card.getAttribute("href")),
    pictures: page.querySelectorAll("img[src^='data:image/webp']").length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
  const enter = (id, value) => { at(id).value = value; at(id).dispatchEvent(new Event("input")); look(); };
  look();
  at("next").click(); look();
  enter("threshold", 0);
  at("best").click(); look();
  enter("search", "CLIP");
  document.querySelector("pre").textContent = JSON.stringify(states);
};
</script>"""


def detected(x, y, side):
    return Detection(0.9, [FoundObject(x, y, side, side, side**2, 0.9, np.ones((side, side), bool))], None)


THUMBNAIL = thumbnail(np.zeros((300, 400, 3), np.uint8), detected(100, 100, 180))


def finding(folder, name, confidence, frame=None, time=None, area=1):
    return Finding(name, folder / name, frame, time, 400, 300, 0.99, (Find(confidence, 0, 0, 1, 1, area),), THUMBNAIL)


def written(path, findings):
    gallery.write_gallery(path, findings)
    page = path.read_text(encoding="utf-8")
    return page, json.loads(re.search('type="application/json">(.*?)</script>', page)[1])


def test_a_thumbnail_shows_a_small_object_closely_with_its_outline():
    photo = np.zeros((1500, 2000, 3), np.uint8)
    photo[1440:1490, 1000:1050, 2] = 255
    large, small = (
        np.asarray(Image.open(io.BytesIO(one))) for one in sizes_of(thumbnail(photo, detected(1000, 1440, 50)))
    )
    assert (large.shape, small.shape) == ((192, 256, 3), (84, 112, 3))
    for picture in (large, small):
        rows, columns = np.nonzero(picture[..., 1] > 80)
        edges = np.array([rows.min(), rows.max(), columns.min(), columns.max()]) * 256 / picture.shape[1]
        np.testing.assert_allclose(edges, [132, 181, 103, 152], atol=3.5)
    assert large[157, 128, 2] > 240


def test_only_pictures_worth_a_look_have_thumbnails():
    for shape in [(1, 1, 3), (2, 3000, 3)]:
        photo = np.zeros(shape, np.uint8)
        assert thumbnail(photo, detected(0, 0, 1)) and thumbnail(photo, Detection(0.3, [], None))
        assert not thumbnail(photo, Detection(0.01, [], None)) and not thumbnail(photo, Detection(None, [], None))


def test_the_most_confident_get_the_large_thumbnails(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "LARGE_THUMBNAILS", 1)
    monkeypatch.setattr(gallery, "THUMBNAILS", 2)
    findings = [finding(tmp_path, name, confidence) for name, confidence in zip("abc", (0.6, 0.9, 0.7), strict=True)]
    page, data = written(tmp_path / "page.html", [findings[0]._replace(thumbnail=b""), *findings[1:]])
    assert [data["files"][card[1]][0] for card in data["cards"]] == ["b", "c", "a"]
    lines = re.search('type="text/plain">(.*?)</script>', page, re.DOTALL)[1].split("\n")
    assert tuple(map(base64.b64decode, lines)) == sizes_of(THUMBNAIL)
    assert str(tmp_path) not in page


def test_without_confidences_the_largest_come_first(tmp_path):
    page, data = written(tmp_path / "page.html", [finding(tmp_path, str(n), None, area=n) for n in (5, 9)])
    assert [card[1] for card in data["cards"]] == [1, 0] and '<div id="cut" hidden>' in page
    page, data = written(tmp_path / "page.html", [finding(Path(), "a", 0)._replace(objects=(), presence=0.01)])
    assert data["cards"] == [] and "0 of 1 picture." in page and "filter();" in page


@needs_browser
def test_the_page_in_a_narrow_browser(tmp_path):
    findings = [finding(tmp_path, "a/clip.mp4", 0.3 + index / 400, index, index / 2) for index in range(250)]
    findings += [finding(tmp_path, HOSTILE, 0.99, time="2026-05-01 06:30:00"), finding(tmp_path, "\udce4.jpg", 0.98)]
    findings += [finding(tmp_path, "near.jpg", 0)._replace(objects=(), presence=0.7)]
    gallery.write_gallery(tmp_path / "page.html", findings)
    first, second, lowered, best, searched = states = probed(tmp_path, PROBE)
    assert [state["count"].split()[0] for state in states] == ["172", "172", "253", "4", "1"]
    assert [len(state["cards"]) for state in states] == [state["pictures"] for state in states] == [100, 72, 53, 4, 1]
    assert first["cards"][:2] == [["99% 1 object", HOSTILE, "2026-05-01 06:30:00"], ["98% 1 object", r"\udce4.jpg"]]
    assert first["links"][0].startswith("javascript%3A%3C") and first["links"][1] == "%E4.jpg"
    assert second["cards"][-1] == ["50% 1 object", "a/clip.mp4", "0:40.0 · frame 80"]
    assert lowered["cards"][-1] == best["cards"][-1] == ["70% nothing outlined", "near.jpg"]
    assert searched["links"] == ["a/clip.mp4#t=124.5"]
    assert not any(state["overflow"] for state in states)
