"""Renders report.html in Chromium."""

import shutil

import pytest
import recordings as rec

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def open_report(browser, directory, width=1200):
    """Open the report offline, and check that it makes no request, logs no error and fits `width`."""
    page, events = browser.new_page(offline=True, viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto((directory / "report.html").as_uri())
    assert [text for text in events if not text.startswith("data:")] == [(directory / "report.html").as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("width", [1200, 380])
def test_report_shows_fruit_at_their_positions(browser, reference_results, width):
    page = open_report(browser, reference_results, width)
    assert page.locator("#counts b").all_inner_texts()[:2] == [
        str(rec.FRUIT_COUNT),
        str(rec.FRUIT_COUNT * rec.FRAME_COUNT),
    ]
    markers = [marker.bounding_box() for marker in page.locator("#map svg").first.locator("circle").all()]
    x_positions = rec.get_positions(rec.read_csv_rows(reference_results / "fruits.csv"))[:, 0]
    assert (
        sorted(range(len(markers)), key=lambda index: markers[index]["x"] + markers[index]["width"] / 2)
        == x_positions.argsort().tolist()
    )
    assert (
        sum(int(text.split()[0]) for text in page.locator("#diameters rect title").all_text_contents())
        == rec.FRUIT_COUNT
    )
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [400] * rec.FRAME_COUNT
    assert page.locator("#timings polyline").count() == page.locator("#light polyline").count() == 3


def test_report_shows_dropped_frames_and_retrainings_and_escapes_markup(browser, tmp_path):
    entries = rec.create_recording()
    for image in rec.select_messages(entries, rec.IMAGE):
        image.header.frame_id = MARKUP
    rec.select_messages(entries, rec.IMAGE)[2].step = 1
    bag = rec.write_bag(
        tmp_path / MARKUP, [[topic.replace("/camera/", f"/{MARKUP}/"), *rest] for topic, *rest in entries]
    )
    assert rec.run_replay(bag, tmp_path / "out", "--target-frame", "", "--method", "otsu_elm").exit_code == 0
    page = open_report(browser, tmp_path / "out")
    assert page.locator("h1").inner_text() == MARKUP and page.locator("img[src=x]").count() == 0
    assert f"/{MARKUP}/image" in page.locator("#losses").inner_text()
    assert page.locator("#light .event").count() == page.locator("#retrainings td:first-child").count() == 1
