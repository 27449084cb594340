"""A real JupyterLab, started by `nbprofile lab`, and a browser page that fails on errors and on leaving loopback."""

import json
import os
import re
import secrets
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.running import COMMAND, wait_for

NOTEBOOK = "nbprofile-start.ipynb"
_CONFIG = {
    "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings": {"fetchNews": "false"},
    "lab/user-settings/@jupyterlab/apputils-extension/themes.jupyterlab-settings": {"adaptive-theme": True},
    # Saved notebooks then hold all that widgets hold.
    "lab/user-settings/@jupyter-widgets/jupyterlab-manager/plugin.jupyterlab-settings": {"saveState": True},
}


@contextmanager
def jupyter_server(folder, env):
    """Yields a function from a page's path to its address."""
    own = {f"JUPYTER_{name}_DIR": str(folder / ".jupyter" / name) for name in ("CONFIG", "RUNTIME")}
    for name, content in _CONFIG.items():
        (path := folder / ".jupyter/CONFIG" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    token = secrets.token_hex(8)
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--IdentityProvider.token={token}"]
    flags += [f"--{app}.expose_app_in_browser=True" for app in ("LabApp", "JupyterNotebookApp")]
    with (folder / ".jupyter/log").open("w") as log:
        server = subprocess.Popen(
            [*COMMAND, "lab", *flags], cwd=folder, env={**os.environ, **own, **env}, stdout=log, stderr=log
        )
    try:
        wait_for(lambda: "is running at" in (folder / ".jupyter/log").read_text())
        about = folder / f".jupyter/RUNTIME/jpserver-{server.pid}.json"
        url = json.loads(wait_for(lambda: about.exists() and about.read_text()))["url"]
        yield lambda path="": f"{url}{path}?token={token}"
    finally:
        server.terminate()
        server.wait(30)


@contextmanager
def watched_page(browser, **how):
    context, trouble = browser.new_context(**{"viewport": {"width": 1280, "height": 1100}, **how}), []
    page = context.new_page()
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: _is_notebooks_own(error.stack) or trouble.append(error.stack))
    page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else trouble.append(dialog))
    page.on("console", lambda said: said.type != "error" or _is_jupyters_own(said) or trouble.append(said.text))
    page.on("request", lambda sent: _stays_here(sent.url) or trouble.append(sent.url))
    try:
        yield page
    finally:
        context.close()
    assert trouble == [], trouble


def _is_notebooks_own(stack):
    """Notebook 7 reports errors of its own as it starts, also on an empty notebook."""
    places = re.findall(r"(?:blob:)?http://\S+", stack or "")
    return bool(places) and all("/static/notebook/" in place for place in places)


def _is_jupyters_own(said):
    """JupyterLab complains of a saved widget that has no kernel, and of a notebook closed while its debugger waits."""
    known = ("Error: widget model not found", "Could not restore the debugger state")
    return _is_notebooks_own(said.location["url"]) or said.text.startswith(known)


def _stays_here(url):
    return url.startswith(("file:", "data:", "blob:")) or urlsplit(url).hostname == "127.0.0.1"


def jupyter_command(page, name, **arguments):
    page.evaluate("async ([name, given]) => void await jupyterapp.commands.execute(name, given)", [name, arguments])


def run_all_cells(page):
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    jupyter_command(page, "notebook:run-all-cells")


def in_kernel(page, code):
    """What this code prints in the notebook's kernel."""
    return page.evaluate(
        """async code => {
            const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code});
            let printed = "";
            future.onIOPub = ({content}) => { printed += content.text || content.evalue || ""; };
            await future.done;
            return printed.trim();
        }""",
        code,
    )
