"""The live page in headless Chromium. With PAGE_SHOTS set to a folder, it leaves screenshots there."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from gridmedian import StreamingKMedian
from gridmedian.egress.records import RecordEncoder
from tests.deploy.tools import need
from tests.hotspots import cities
from tests.streams import blobs, records
from tests.web.test_api import AWKWARD, publish

pytestmark = [pytest.mark.broker, pytest.mark.xdist_group("chromium")]

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def visit(browser, request):
    """Opens a page, and returns it with its requests to others, which get no answer. It must show no fault."""
    page, foreign, faults = browser.new_page(viewport={"width": 1280, "height": 760}), [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: faults.append(line.text) if "Content Security" in line.text else None)
    page.route(lambda url: "//127.0.0.1:" not in url, lambda route: (foreign.append(route.request.url), route.abort()))
    expect.set_options(timeout=30_000)

    def open_page(client, path=""):
        page.goto(f"{client.base_url}/{path}")
        return page, foreign

    yield open_page
    if folder := os.environ.get("PAGE_SHOTS"):
        page.screenshot(path=Path(folder) / f"{request.node.name}.png")
    page.close()
    assert faults == []


def new_york():
    """Results and the events of a hot spot that has not ended."""
    points, times = cities.merged(cities.steady(24), cities.crowd((70, 80), 23.5))
    places = (40.62, -74.1) + points / 400
    spots = records(cities.watch(places, times, key=AWKWARD, features="lat,lon", geo=True))
    places[::100] = 0
    return records(StreamingKMedian(4, geo=True, window="6h", step="1h").update(places, time=times, key=AWKWARD)), spots


def test_a_keys_centers_strays_spots_and_charts_live_and_offline(brokers, make_topic, serve, visit):
    (results, spots), topic, spot_topic = new_york(), make_topic(), make_topic()
    publish(brokers, topic, [*results[:-1], results[0] | {"key": "0", "centers": results[0]["centers"][:1]}])
    publish(brokers, spot_topic, spots, encoder=RecordEncoder("hotspot", "avro", ""))
    page, foreign = visit(serve(output_topic=topic, hotspot_topic=spot_topic, geo="lat,lon"))
    expect(page.locator("#map .center")).to_have_count(1)
    page.select_option("#key", label=AWKWARD)
    for mark, count in {"center": 4, "reach": 4, "path": 4, "stray": 1, "spot": 1}.items():
        expect(page.locator(f"#map .{mark}")).to_have_count(count)
    page.wait_for_selector("#map .coast[d*=L]", state="attached")
    assert page.locator("#costs .cost").get_attribute("d").count("L") == len(results) - 2
    assert page.locator("#costs .holdout").count() == page.locator("#ratios .ratio").count() == 1
    xs = [float(center.get_attribute("cx")) for center in page.locator("#map .center").all()]
    longitudes = [center["position"]["lon"] for center in results[-2]["centers"]]
    assert np.corrcoef(xs, longitudes)[0, 1] > 0.9999 and np.ptp(xs) > 150

    publish(brokers, topic, [results[-1] | {"count": 123_456}])
    expect(page.locator("#summary")).to_contain_text("123,456 tuples")
    assert foreign == [] and page.locator("img").count() == 0


def test_many_features_have_axes_to_choose(brokers, make_topic, serve, visit):
    results = StreamingKMedian(3, window=500, step=100, features="amps,temp,<b>load").update(blobs(2000, 3))
    publish(brokers, topic := make_topic(), records(results))
    page, _ = visit(serve(output_topic=topic))
    page.select_option("#up", "<b>load")
    expect(page.locator("#map .label", has_text="<b>load")).to_have_count(1)
    expect(page.locator("#centers tr")).to_have_count(4)
    assert page.locator("#key").is_hidden()


def test_tiles_are_fetched_only_if_a_url_is_set_and_the_docs_need_no_one_else(brokers, make_topic, serve, visit):
    publish(brokers, topic := make_topic(), new_york()[0][-1:])
    client = serve(output_topic=topic, geo="lat,lon", tile_url="https://tiles.invalid/{z}/{x}/{y}.png")
    page, foreign = visit(client, "docs")
    expect(page.get_by_text("/v1/nearest")).to_be_visible()
    assert foreign == []
    with page.expect_request("https://tiles.invalid/**") as tile:
        visit(client)
    zoom, column, row = map(int, tile.value.url.removesuffix(".png").split("/")[-3:])
    assert (column / 2**zoom, row / 2**zoom) == pytest.approx((0.2945, 0.376), abs=0.002)
