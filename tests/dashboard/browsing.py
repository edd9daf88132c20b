"""Steps in a browser. The `page` fixture fails a test that leaves anything in the console."""

import pytest

COMMAND = "MIOpenDriver conv -n 1 -c 32 -H 28 -W 28 -k 32 -y 3 -x 3 -u 2 -v 2 -F 1"
PHONE = {"width": 400, "height": 800}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgresql = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def link(page, name):
    return page.get_by_role("link", name=name).first


def button(page, name):
    return page.get_by_role("button", name=name).first


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def excuse(complaints, *causes):
    complaints[:] = [each for each in complaints if not any(c in each for c in causes)]


def out_of_sight(locator):
    """The texts of those that are hidden, or that only scrolling sideways would show."""
    return locator.evaluate_all("""all => all.filter((each) => {
        const { width, left, right } = each.getBoundingClientRect();
        return !width || left < 0 || right > innerWidth;
    }).map((each) => each.textContent)""")
