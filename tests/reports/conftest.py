import shutil

import pytest

_NO_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("install chromium to test the pages in a browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=_NO_NETWORK)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs an error, or asks for anything but itself."""
    contexts, trouble = [], []

    def open_page(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page, own = contexts[-1].new_page(), (path.as_uri(), "data:")
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    open_page.trouble = trouble
    yield open_page
    for context in contexts:
        context.close()
    assert not trouble
