import platform

import pytest

from nbprofile.worker.system import compute_node

pytestmark = pytest.mark.quick


def _request(folder, *wheels):
    for number, tags in enumerate(wheels):
        (folder / f"p{number}-1.dist-info").mkdir()
        (folder / f"p{number}-1.dist-info/WHEEL").write_text("".join(f"Tag: py3-none-{tag}\n" for tag in tags))
    built_for = {"python": platform.python_version(), "architecture": platform.machine()}
    return {"batch": built_for, "variants": [{"library": str(folder)}]}


@pytest.mark.parametrize(("glibc", "fits"), [("2.17", False), ("2.26", False), ("2.27", True)])
def test_a_node_needs_the_glibc_that_the_wheels_name(tmp_path, monkeypatch, glibc, fits):
    request = _request(tmp_path, ["any"], ["manylinux2014_x86_64"], ["manylinux_2_27_x86_64", "manylinux_2_28_x86_64"])
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    if fits:
        assert compute_node.check(request) is None
    else:
        with pytest.raises(SystemExit, match=rf"has glibc {glibc}.* needs glibc 2\.27"):
            compute_node.check(request)


def test_a_node_needs_the_architecture_of_the_login_node(tmp_path):
    request = _request(tmp_path)
    request["batch"]["architecture"] = "other"
    with pytest.raises(SystemExit, match="unlike the login node"):
        compute_node.check(request)
