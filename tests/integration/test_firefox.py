"""Through Selenium, since Playwright drives only its own build of Firefox."""

import shutil
import socket
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


@pytest.fixture
def firefox():
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    # In conda's folder, "firefox" itself is a script, which the driver refuses.
    options.binary_location = str(Path(shutil.which("firefox")).with_name("FirefoxApp") / "firefox")
    with socket.socket() as nowhere:
        # Whatever Firefox itself would fetch goes to a port that takes no connection.
        nowhere.bind(("127.0.0.1", 0))
        settings = {"proxy.type": 1, "dns.disabled": True}
        settings |= {"proxy.failover_direct": False, "proxy.allow_bypass": False}
        for kind in ("http", "ssl"):
            settings[f"proxy.{kind}"], settings[f"proxy.{kind}_port"] = nowhere.getsockname()
        for name, value in settings.items():
            options.set_preference(f"network.{name}", value)
        with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as browser:
            yield browser


def test_the_report_and_its_explorer_work_in_firefox(result, firefox, tmp_path):
    def find(selector):
        return WebDriverWait(firefox, 30).until(lambda _: firefox.find_elements(By.CSS_SELECTOR, selector))

    firefox.get((result.save(tmp_path / "audit") / "report.html").as_uri())
    assert find("#verdict .status")[0].text.lower() == result.verdict.status
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    subject = result.subjects[5]
    find("#explorer-search")[0].send_keys(subject)
    (found,) = find("#explorer-list button")
    found.click()
    assert subject in find("#explorer-detail h3")[0].text
    assert len(find("#explorer-detail .strip")) == 2 * len(result.features)
