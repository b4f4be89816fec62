"""``kinestack doctor``."""

from kinestack.cli.options import AsJson, Device
from kinestack.cli.printing import show


def command(device: Device = "auto", as_json: AsJson = False) -> None:
    """Say which device would be used and why, and run a kernel on it."""
    from kinestack import backend
    from kinestack.bench import machine
    from kinestack.execution.context import format_bytes

    reason = "it was asked for" if device != "auto" else backend.diagnose().reason
    # The reason is printed below, so "auto" need not warn of it as well.
    chosen = backend.choose("cpu" if device == "auto" and not backend.diagnose().usable else device)
    chosen.self_test()
    found = machine.describe(chosen)
    facts = {
        "device": f"{chosen.name}: {chosen.hardware}",
        "why": reason,
        "test kernel": "compiled, and gave the right answer",
        "host threads": str(found["cores"]),
        "memory budget": format_bytes(chosen.spare_bytes()),
        "versions": ", ".join(f"{name} {number}" for name, number in found["versions"].items()),
    }
    values = found | {"reason": reason, "memory_budget": chosen.spare_bytes(), "kernel_ran": True}
    show(facts, values, (), as_json)
