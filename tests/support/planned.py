"""A runtime's session in this process, for the variant that a run would send to its worker."""

from nbprofile.dispatch.plans import plan_all
from nbprofile.request.request import make_request
from nbprofile.worker import runtimes


def open_session(model, folder, **options):
    ((plan, variant),) = plan_all([make_request(model, options)], folder, lambda text, fraction: None)
    assert variant, plan["error"]
    backend = runtimes.load_backend(variant["runtime"])
    return backend.open_session({**variant, "folder": str(folder), "first": True}, None)
