"""Each action on the page, in real Chromium."""

import shutil
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

import twindex
from tests.cluster.parts import until
from tests.reports.conftest import browser  # noqa: F401
from tests.server.parts import TOKEN, serving
from tests.support import noise_picture

expect.set_options(timeout=60_000)
SEND_FILE = """([kind, bytes]) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], "mine.jpg"));
  const options = { bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files };
  document.body.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


@pytest.fixture
def visit(browser):  # noqa: F811
    """Opens a page. The test fails if that throws, breaks its policy, or asks another host for anything."""
    trouble = []
    with ExitStack() as stack:

        def open_page(server, path="/", **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.on(
                "console", lambda line: "Failed to load resource" in line.text or trouble.append(line.text)
            )
            page.on("pageerror", lambda error: trouble.append(str(error)))
            page.on("dialog", lambda dialog: trouble.append(dialog.message))
            page.on("request", lambda request: server.url in request.url or trouble.append(request.url))
            page.goto(server.url + path)
            return page

        yield open_page
    assert not trouble


def shown(page, heading=""):
    """The keys of the results, once the page has finished a search whose heading has those words."""
    expect(page.locator("#heading")).to_contain_text(heading)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page.eval_on_selector_all(
        ".cards a", "all => all.map(a => new URL(a.href).searchParams.get('key'))"
    )


def click(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def test_browsing_by_clicks_links_and_the_back_button(visit, album, album_server):
    page = visit(album_server)
    sample = shown(page, "A sample of the pictures")
    assert len(sample) == 48 and page.inner_text("#about") == "102 pictures · version 1"
    expect(page.locator(".cards img").first).not_to_have_js_property("naturalWidth", 0)

    page.locator(".cards a").nth(3).click()
    similar = shown(page, "More like")
    assert similar == twindex.open(album).search_keys(sample[3], 48).keys[0].tolist()
    expect(page.locator(".lead img")).to_be_visible()
    assert shown(visit(album_server, page.url.removeprefix(album_server.url))) == similar
    click(page, "Show more")
    assert len(shown(page)) == 96 and page.url.endswith("k=96")
    page.go_back()
    assert shown(page, "A sample") == sample
    page.go_forward()
    assert len(shown(page, "More like")) == 96
    click(page, "Shuffle")
    assert shown(page, "A sample") != sample and "seed=" in page.url
    page.click("#home")
    assert shown(page) == sample


def test_back_and_forward_return_to_the_same_place(visit, album_server):
    page = visit(album_server)
    shown(page)
    page.locator(".cards a").nth(30).press("Enter")
    shown(page, "More like")
    page.evaluate(
        "new Promise(done => { addEventListener('scrollend', () => scrollY && done()); scrollTo(0, 500) })"
    )
    page.go_back()
    shown(page, "A sample")
    expect(page.locator(".cards a").nth(30)).to_be_focused()
    expect(page.locator(".cards a").nth(30)).to_be_in_viewport()
    page.go_forward()
    assert shown(page, "More like") and page.evaluate("scrollY") == 500

    for _ in range(2):  # the second changes nothing, so Back need not undo it
        page.locator("figcaption button").first.click()
        shown(page)
    assert page.evaluate("history.length") == 4  # with the blank page that a tab starts on
    page.locator("#conditions button").press("Enter")
    assert len(shown(page)) == 48
    expect(page.locator(".cards a").first).to_be_focused()


def test_a_picture_is_chosen_dropped_or_pasted(visit, album_server, pictures):
    page = visit(album_server)
    shown(page)
    with page.expect_file_chooser() as chooser:
        click(page, "Choose a picture")
    chooser.value.set_files(pictures / "reef/03.jpg")
    assert shown(page, "your picture")[0] == "reef/03.jpg"
    expect(page.locator(".lead img")).not_to_have_js_property("naturalWidth", 0)
    page.evaluate(SEND_FILE, ["dragover", []])
    expect(page.locator("#drop")).to_be_visible()
    for kind, key in (("drop", "city/01.jpg"), ("paste", "desert/02.jpg")):
        page.evaluate(SEND_FILE, [kind, list((pictures / key).read_bytes())])
        assert shown(page)[0] == key and page.locator("#drop").is_hidden()
    page.go_back()
    expect(page.locator(".cards a").first).to_have_attribute("aria-label", "More like city/01.jpg")
    click(page, "city")
    assert shown(page, "your picture")[0] == "city/01.jpg" and len(shown(page)) == 12

    page.evaluate(SEND_FILE, ["drop", [1, 2, 3]])
    assert not shown(page, "did not work")
    assert "Cannot use “mine.jpg”: not an image" in page.inner_text("#notice")
    expect(page.locator("#notice").get_by_role("button", name="Choose a picture")).to_be_visible()
    linked = visit(album_server, "/?picture=mine.jpg")
    assert not shown(linked, "not in this link") and "choose it again" in linked.inner_text("#notice")


def test_filters_are_added_kept_and_removed(visit, album_server):
    def add(column, operator, value):
        click(page, "Filter")
        page.get_by_label("Column").select_option(column)
        page.get_by_label("Comparison").select_option(operator)
        page.get_by_label("Value").fill(value)
        page.keyboard.press("Enter")
        return shown(page)

    page = visit(album_server)
    shown(page)
    assert len(add("year", ">=", "2020")) == 16
    assert page.locator("#seen option[value='2012']").count() == 1
    click(page, "reef")
    assert sorted(shown(page)) == ["reef/10.jpg", "reef/11.jpg"]
    page.get_by_role("link", name="More like reef/10.jpg").click()
    assert shown(page, "More like") == ["reef/11.jpg"]
    assert page.inner_text(".fields") == f"year: 2021\nnote: <b>reef</b>\nserial: {2**62 + 1}"
    click(page, "Remove the filter year>=2020")
    assert len(shown(page)) == 11
    assert not add("key", "=", "city/*") and "Nothing passes" in page.inner_text("#notice")
    assert not add("year", "<", "soon") and "soon" in page.inner_text("#notice")
    click(page, "Remove the filters")
    assert len(shown(page, "More like")) == 48


def test_the_keyboard_reaches_everything(visit, album_server):
    page = visit(album_server)
    shown(page)
    page.keyboard.press("/")
    page.keyboard.type("reef/3.jpg\n")
    assert not shown(page, "did not work") and "did you mean 'reef/03.jpg'" in page.inner_text("#notice")
    click(page, "Start over")
    shown(page, "A sample")
    page.keyboard.press("/")
    page.keyboard.type("reef/03.jpg\n")
    keys = shown(page, "More like reef/03.jpg")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Column")).to_be_focused()
    for key in (
        "Escape",
        "Tab",
        "Tab",
        "ArrowDown",
        "ArrowRight",
        "ArrowRight",
        "ArrowUp",
        "ArrowLeft",
        "Enter",
    ):
        page.keyboard.press(key)
    shown(page, f"More like {keys[1]}")
    expect(page.locator(".cards a").first).to_be_focused()


def test_part_of_a_name_shows_the_items_that_have_it(visit, album_server):
    page = visit(album_server, "/?where=year>=2020")
    page.get_by_placeholder("Find by name").fill("rEE")
    click(page, "Search")
    assert sorted(shown(page, "Names with “rEE”")) == ["reef/10.jpg", "reef/11.jpg"]
    assert not page.locator(".lead").count()
    click(page, "Filter")
    expect(page.get_by_label("Column")).to_have_value("label")
    page.get_by_placeholder("Find by name").fill("x" * 300)
    click(page, "Search")
    assert not shown(page, "did not work") and "No item of this index" in page.inner_text("#notice")


def test_a_label_squeezes_neither_itself_nor_the_metadata_on_a_phone(visit, album_server):
    page = visit(album_server, viewport={"width": 320, "height": 740})
    shown(page)
    sizes = "(all, side) => [...new Set(all.map(each => each[side]))]"
    assert len(page.eval_on_selector_all("figcaption button", sizes, "offsetHeight")) == 1
    widths = page.eval_on_selector_all("figcaption", sizes, "offsetWidth")
    assert set(page.eval_on_selector_all(".fields", sizes, "offsetWidth")) == set(widths)


def test_odd_names_stay_text_and_fit_a_phone(visit, album_server):
    page = visit(album_server, "/?where=key%3Dodd/*", viewport={"width": 360, "height": 740}, has_touch=True)
    keys = shown(page)
    expect(page.locator(".cards img")).to_have_count(6)
    text = page.inner_text(".cards")
    assert "odd/<img src=x onerror=alert(1)>.png" in text and r"\u001b[31m\u202egnp\u000a.png" in text
    click(page, "Filter")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for key in keys:
        page.locator(".cards a").nth(shown(page).index(key)).tap()
        assert set(shown(page, "More like")) == set(keys) - {key}


def test_an_index_of_features_and_the_loading_and_failed_states(visit, rows, rows_server):
    page = visit(rows_server)
    keys = shown(page, "A sample of the items")
    assert page.locator("img, .blank").count() == 0 and page.locator("#choose").is_hidden()
    held = []
    page.route("**/api/search?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/search?*"):
        page.get_by_text(keys[0], exact=True).click()
    assert page.inner_text("#heading") == "Searching…" and page.get_attribute("main", "aria-busy") == "true"
    until(lambda: page.title() and held)[0].abort()
    assert not shown(page, "did not work") and "check that it is running" in page.inner_text("#notice")
    click(page, "Try again")
    assert shown(page, "More like") == twindex.open(rows).search_keys(keys[0], 48).keys[0].tolist()


def test_the_page_asks_for_the_token_and_keeps_it_out_of_addresses(visit, album):
    with serving(album, token=TOKEN) as server:
        page, asked = visit(server, "/?key=reef/03.jpg"), []
        page.on("request", lambda request: asked.append(request.url))
        page.get_by_label("Token").fill("not-the-token")
        click(page, "Open")
        expect(page.locator("#wrong-token")).to_be_visible()
        page.get_by_label("Token").fill(TOKEN)
        click(page, "Open")
        keys = shown(page, "More like reef/03.jpg")
        expect(page.locator(".lead img")).not_to_have_js_property("naturalWidth", 0)
        page.reload()
        assert shown(page, "More like") == keys and not page.context.cookies()
        click(page, "Forget the token")
        expect(page.locator("#locked")).to_be_visible()
    assert not any(TOKEN in url for url in asked)


def test_a_phrase_where_the_model_reads_text(visit, build, tmp_path):
    pytest.importorskip("transformers")
    from tests.models import save_clip

    save_clip(tmp_path / "model")
    for seed in range(12):
        noise_picture(tmp_path / f"in/{seed}.png", seed)
    build(tmp_path / "in", tmp_path / "x.twx", descriptor=f"hf:{tmp_path}/model")
    shutil.rmtree(tmp_path / "in")
    with serving(tmp_path / "x.twx") as server:
        page = visit(server)
        page.get_by_placeholder("Describe a picture").fill("a cat")
        click(page, "Search")
        expected = twindex.open(tmp_path / "x.twx").search_text("a cat", 48).keys[0].tolist()
        assert shown(page, "Pictures of “a cat”") == expected and page.url.endswith("?text=a+cat")
        expect(page.locator(".blank").first).to_have_text("File not found")
        assert [each["query"] for each in server.search(text="a", key="3.png").json] == ["3.png", "a"]
        assert server.search(text=" ").refused(400, "phrase is empty")


def test_another_sites_page_can_link_but_get_nothing(browser, album_server):  # noqa: F811
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    attempts = """async (url) => [
      await Object.assign(new Image(), { src: `${url}/api/thumbnail?key=reef/03.jpg` })
        .decode().catch(() => "no"),
      await fetch(`${url}/api/info`).catch(() => "no"),
      await fetch(`${url}/api/search`, { method: "POST", mode: "no-cors", body: "x" }).catch(() => "no"),
    ]"""
    with HTTPServer(("127.0.0.1", 0), Blank) as other, browser.new_context() as context:
        threading.Thread(target=other.handle_request, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        assert page.evaluate(attempts, album_server.url) == ["no"] * 3
        with page.expect_navigation():
            page.evaluate("url => location.assign(url)", album_server.url)
        assert len(shown(page, "A sample")) == 48
