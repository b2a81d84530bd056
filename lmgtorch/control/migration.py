"""Bring the document of an older controller file up to the current format."""

from typing import Any

_POLICY_OF_BASELINE = {"bounded": "action_nodes", "gaussian": "gradient"}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(document) if document["format_version"] == 1 else document


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held a basis and a baseline, which implied the value function and the policy."""
    basis = _part(old["basis"]["name"], ["space"], **old["basis"]["arguments"])
    baseline = _part(old["baseline"]["name"], ["system"], **old["baseline"]["arguments"])
    return old | {
        "value": _part("grid", [], basis=basis, weights={"tensor": "weights"}, goal_nodes={"tensor": "goal_nodes"}),
        "policy": _part(_POLICY_OF_BASELINE[old["baseline"]["name"]], ["game", "model", "value"], baseline=baseline),
        "estimator": _part("rates", ["system", "model"], smoothing=old["smoothing"]),
    }


def _part(name: str, shared: list[str], **arguments: object) -> dict[str, Any]:
    return {"part": name, "arguments": {key: {"shared": key} for key in shared} | arguments}
