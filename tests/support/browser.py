"""Headless Chromium, and a JupyterLab on loopback for it to visit."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

from support import need

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def browser_page(width=1150, height=1500):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def jupyter_environment(home):
    """Keeps Jupyter out of the user's own folders, so that its kernel is this interpreter."""
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    return env | {name: str(home / name.lower()) for name in names}


@contextlib.contextmanager
def jupyter_lab(folder, home):
    """Serves `folder`, and gives a function from a notebook's name to its address."""
    token = secrets.token_hex(16)
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        f"--ServerApp.root_dir={folder}",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    env = jupyter_environment(home) | {"JUPYTER_TOKEN": token}
    settings = home / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    log = home / "server.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        described, deadline = (
            home / "jupyter_runtime_dir" / f"jpserver-{server.pid}.json",
            time.monotonic() + 90,
        )
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        url = json.loads(described.read_text())["url"]
        yield lambda name: f"{url}doc/tree/{name}?token={token}"
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()
