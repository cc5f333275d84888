"""The report's page, in a real browser."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from cooperbench.cli.main import main
from tests.support.runs import small_study
from tests.support.studies import MODELS, model_study

A4_TEXT_WIDTH = 672  # pixels: 210 mm, less the page's margins
MARKUP = "<img src=x onerror=window.ran=1>"

# Whatever is shown, yet lies outside the window or outside the box that holds it.
OUT_OF_SIGHT = """() => [...document.querySelectorAll('td, th, h2, p, dd, a, svg text')]
    .filter(each => {
        const box = each.getBoundingClientRect();
        const holder = each.closest('svg, section, figure, main').getBoundingClientRect();
        const right = Math.min(holder.right, document.documentElement.clientWidth);
        const spills = !each.closest('svg') && each.scrollWidth > each.clientWidth + 1;
        return box.width && (spills || box.left < holder.left - 1 || box.right > right + 1);
    }).map(each => each.textContent)"""
# Links that lie on a chart.
COVERING = """() => [...document.querySelectorAll('figure')].filter(figure => {
    const link = figure.querySelector('a').getBoundingClientRect();
    return link.width && [...figure.querySelectorAll('svg')]
        .some(svg => link.top < svg.getBoundingClientRect().bottom && svg.checkVisibility());
}).length"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('svg text')]
    .filter(each => each.getBoundingClientRect().width)
    .map(each => parseFloat(getComputedStyle(each).fontSize)
        * Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b)))"""


@pytest.fixture(scope="module")
def three_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    runs = [str(run.path) for run in model_study(folder, MODELS[:3], tasks=2)]
    assert main(["report", *runs, "-o", str(folder / "report.html")]) == 0
    return (folder / "report.html").as_uri()


def test_the_report_is_one_file_whose_charts_can_be_saved(page, cli, tmp_path):
    small_study(tmp_path / "r")
    assert cli("report", "r", "-o", "report.html", "--figure-width", 3.25).status == 0
    assert "deficit: 50.0 points on 6 matched pairs" in (tmp_path / "report.html").read_text()
    page.goto((tmp_path / "report.html").as_uri())
    assert "solo passes 83.3%" in page.locator(".answer").inner_text()
    assert page.locator("figure h2").first.inner_text() == "Where the deficit comes from"
    with page.expect_download() as saving:
        page.get_by_text("Save SVG").nth(1).click()
    chart = ElementTree.parse(saving.value.path()).getroot()
    assert chart.tag.endswith("}svg") and "83.3% (5/6)" in "".join(chart.itertext())
    with page.expect_download() as saving:
        page.get_by_text("Save PDF").nth(1).click()
    assert chart.get("width") == "234pt"
    assert b"/MediaBox [ 0 0 234 " in saving.value.path().read_bytes()


def test_hostile_text_stays_text_in_the_report(page, cli, hostile_run):
    cli("report", "r", "-o", "report.html")
    page.goto(Path("report.html").resolve().as_uri())
    assert page.get_by_role("cell", name=f"={MARKUP}", exact=True).count() == 1
    assert not page.locator("script").count()
    assert "\u202e" not in page.content() and "\\u202e" in page.content()


def test_nothing_is_lost_or_covered_on_paper_or_on_any_screen(page, three_models):
    page.goto(three_models)
    table = page.locator("section", has=page.get_by_role("heading", name="Coordination deficit"))
    cells = table.locator("td[data-heading=Deficit]").element_handles()
    assert len(cells) == 3
    screens = [("screen", width) for width in (320, 390, 768, 870, 1280)]
    for media, width in [("print", A4_TEXT_WIDTH), *screens]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(OUT_OF_SIGHT) == [], width
        assert page.evaluate(COVERING) == 0, width
        assert all(cell.is_visible() for cell in cells), width


def test_a_phone_gets_charts_that_it_can_read(page, three_models):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(three_models)
    assert page.evaluate(SMALLEST_TEXT) >= 10


def test_each_chart_saves_under_its_own_name(page, three_models):
    page.goto(three_models)
    names = [link.get_attribute("download") for link in page.get_by_text("Save SVG").all()]
    assert sum("by-repository" in name for name in names) == 3 and len(set(names)) == len(names)


def test_charts_follow_dark_mode_on_screen_and_never_in_print(page, three_models):
    def lightness(selector, rule):
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{rule}")
        return sum(map(int, colour.removeprefix("rgb(").rstrip(")").split(","))) / 3 / 255

    page.goto(three_models)
    label, ground = "svg text:has-text('Whole deficit')", "svg #patch_1 path"
    page.emulate_media(color_scheme="dark")
    assert lightness(label, "fill") > 0.8 and lightness(ground, "fill") < 0.2
    assert lightness("body", "color") > 0.8 and lightness("body", "backgroundColor") < 0.2
    page.emulate_media(media="print")
    assert lightness(label, "fill") < 0.2 and lightness("body", "color") < 0.2


def test_the_page_explains_the_terms_that_it_uses(page, three_models):
    page.goto(three_models)
    terms = set(page.locator("dt").all_inner_texts())
    assert {"Pair", "Episode", "Arm", "Deficit", "Matched", "Points", "Holm"} <= terms
    assert "Gold patches" not in terms
